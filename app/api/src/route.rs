//! A route with its description. The router and the OpenAPI document are both made from these, and the schema of
//! an answer is that of the type that its handler returns.

use std::convert::Infallible;
use std::marker::PhantomData;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Query};
use axum::handler::Handler;
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, delete, get, post};
use hopscope_model::{Listing, Page};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use crate::access::Role;
use crate::context::Context;
use crate::{ApiError, Parameters};

pub type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub operation_id: &'static str,
    pub handler: MethodRouter<Context>,
    /// The lines of its doc comment in [`routes!`]: a summary, and perhaps Markdown after it.
    pub doc: &'static [&'static str],
    /// The least that may use it.
    pub role: Role,
    pub listing: Option<Listing>,
    pub parameters: &'static [Parameter],
    pub request: Option<SchemaFn>,
    pub response: SchemaFn,
    /// The media type of an answer that is not JSON.
    pub file_type: Option<&'static str>,
}

/// A query parameter that is not a filter.
pub struct Parameter {
    pub name: &'static str,
    pub help: &'static str,
    pub schema: SchemaFn,
    pub is_required: bool,
}

impl Parameter {
    pub const fn optional<T: JsonSchema>(name: &'static str, help: &'static str) -> Self {
        Self { name, help, schema: T::json_schema, is_required: false }
    }

    pub const fn required<T: JsonSchema>(name: &'static str, help: &'static str) -> Self {
        Self { is_required: true, ..Self::optional::<T>(name, help) }
    }
}

pub const LIMIT: Parameter =
    Parameter::optional::<u32>("limit", "The most items to give: 1 to 1,000, and 100 unless given");
pub const CURSOR: Parameter = Parameter::optional::<String>("cursor", "The `next` of the page before");

/// Lists routes as `role method(path, operation ID, handler)`, each under a doc comment that users will read.
macro_rules! routes {
    ($($(#[doc = $doc:literal])+ $role:ident $method:ident($path:literal, $id:literal, $handler:expr) $(.$more:ident($($with:tt)*))*,)*) => {
        vec![$(Route::new($crate::access::Role::$role, axum::http::Method::$method, $path, $id, &[$($doc),+], $handler)$(.$more($($with)*))*),*]
    };
}
pub(crate) use routes;

impl Route {
    pub fn new<Extractors: 'static, Arguments, H: Handler<Extractors, Context> + Returns<Arguments>>(
        role: Role,
        method: Method,
        path: &'static str,
        operation_id: &'static str,
        doc: &'static [&'static str],
        handler: H,
    ) -> Self {
        Self {
            handler: match method {
                Method::POST => post(handler),
                Method::DELETE => delete(handler),
                _ => get(handler),
            },
            method,
            path,
            operation_id,
            doc,
            role,
            listing: None,
            parameters: &[],
            request: None,
            response: SchemaGenerator::subschema_for::<H::Body>,
            file_type: None,
        }
    }

    pub fn filters(self, listing: Listing) -> Self {
        Self { listing: Some(listing), ..self }
    }

    pub fn takes(self, parameters: &'static [Parameter]) -> Self {
        Self { parameters, ..self }
    }

    pub fn request(self, schema: SchemaFn) -> Self {
        Self { request: Some(schema), ..self }
    }

    pub fn file(self, media_type: &'static str) -> Self {
        Self { file_type: Some(media_type), ..self }
    }
}

/// A finished response whose JSON is a `T`. That of a route that gives only files is `()`.
pub struct Reply<T>(Response, PhantomData<fn() -> T>);

pub type ApiResult<T> = Result<Reply<T>, ApiError>;

/// Serialises at once, so that the caller decides which thread does that work.
pub fn json<T: Serialize>(body: T) -> ApiResult<T> {
    Ok(Reply(Json(body).into_response(), PhantomData))
}

/// A list that is all on one page.
pub fn single_page<T: Serialize>(items: Vec<T>) -> ApiResult<Page<T>> {
    json(Page { items, next: None })
}

/// A list that has a limit, but no further pages.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Limited<T> {
    pub items: Vec<T>,
    /// Always null.
    pub next: Option<String>,
    /// More may match than are listed.
    pub is_partial: bool,
}

impl<T> Limited<T> {
    pub fn first(limit: usize, all: impl ExactSizeIterator<Item = T>) -> Self {
        let is_partial = all.len() > limit;
        Self { items: all.take(limit).collect(), next: None, is_partial }
    }
}

/// For a file, or JSON with a status of its own.
pub fn custom<T>(response: impl IntoResponse) -> ApiResult<T> {
    Ok(Reply(response.into_response(), PhantomData))
}

impl<T> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        self.0
    }
}

/// Names the `T` of a handler's [`ApiResult`].
pub trait Returns<Arguments> {
    type Body: JsonSchema;
}

macro_rules! returns {
    ($(($($argument:ident),*)),*) => {$(
        impl<F, R, T: JsonSchema, $($argument),*> Returns<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output = ApiResult<T>>,
        {
            type Body = T;
        }
    )*};
}
returns!((), (A), (A, B), (A, B, C));

impl FromRequestParts<Self> for Context {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, context: &Self) -> Result<Self, Infallible> {
        Ok(context.clone())
    }
}

impl FromRequestParts<Context> for Parameters {
    type Rejection = QueryRejection;

    async fn from_request_parts(request: &mut Parts, context: &Context) -> Result<Self, QueryRejection> {
        Query::try_from_uri(&request.uri).map(|Query(pairs)| Self::new(pairs, context.inventory()))
    }
}
