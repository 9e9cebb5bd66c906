//! The flags of the filters, derived from [`FILTERS`].

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use hopscope_model::{FILTERS, Filter, FilterKind, Filters, Listing, MAX_QP};
use hopscope_settings::invalid_input;

pub const HEADING: &str = "Filters";

pub fn flags(listing: Listing) -> impl Iterator<Item = Arg> {
    listing.filters().map(|filter| {
        let flag = Arg::new(filter.name).long(&*filter.flag().leak()).value_name(filter.value_name);
        let flag = flag.help(filter.help).help_heading(HEADING);
        let check = |text: &str| (filter.set)(&mut Filters::default(), text);
        match filter.kind {
            // A queue pair may be in hexadecimal.
            FilterKind::Number(MAX_QP) => flag.value_parser(check),
            FilterKind::Number(most) => flag.value_parser(value_parser!(u32).range(0..=i64::from(most))),
            FilterKind::Names => flag.value_parser(check).action(ArgAction::Append).value_delimiter(','),
            FilterKind::Time => flag,
            _ => flag.value_parser(check),
        }
    })
}

/// The text given for each of the command's [`flags`].
pub struct FilterFlags(Vec<(&'static Filter, String)>);

impl FilterFlags {
    pub fn parse(&self) -> Result<Filters> {
        let mut filters = Filters::default();
        for (filter, text) in &self.0 {
            (filter.set)(&mut filters, text)
                .map_err(|cause| invalid_input(format!("--{}: {cause}", filter.flag())))?;
        }
        Ok(filters)
    }
}

impl FromArgMatches for FilterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FILTERS.iter().filter_map(|filter| {
            let values = matches.try_get_raw(filter.name).ok()??.map(|value| value.to_string_lossy());
            Some((filter, Vec::from_iter(values).join(",")))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| self.0.extend(given.0))
    }
}

impl Args for FilterFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
