//! What answers the translator: hopscope's own code on a UDP socket, or an RDMA device.

mod built_in;
mod completions;
mod device;
mod verbs;

use std::net::Ipv4Addr;
use std::sync::Arc;

pub use built_in::{BuiltInResponder, QueuePairSettings, Refused};
use hopscope_wire::control::Requester;
use verbs::VerbsResponder;

use crate::config::ResponderKind;
use crate::random::Random;
use crate::{CollectorConfig, CollectorError, Region};

/// Our end of a queue pair.
pub struct Endpoint {
    pub address: Ipv4Addr,
    pub queue_pair: u32,
    pub mtu: u32,
}

pub enum Responder {
    BuiltIn(Box<BuiltInResponder>),
    Verbs(Box<VerbsResponder>),
}

impl Responder {
    pub fn open(config: &CollectorConfig) -> Result<Self, CollectorError> {
        Ok(match config.responder {
            ResponderKind::Builtin => {
                Self::BuiltIn(BuiltInResponder::new(config.roce_address, config.receives).into())
            }
            ResponderKind::Verbs => Self::Verbs(VerbsResponder::open(config)?.into()),
        })
    }

    /// Returns the region's address and remote key. Regions are numbered from zero in the order of these calls.
    pub fn register(
        &mut self,
        region: &Arc<Region>,
        random: &mut Random,
    ) -> Result<(u64, u32), CollectorError> {
        match self {
            Self::BuiltIn(responder) => {
                // The addresses are made up, so that the wire says nothing of this process's memory.
                let number = responder.regions() as u32;
                let (address, rkey) = (u64::from(number + 1) << 40, (random.draw(24)? as u32) << 8 | number);
                responder.register(region.clone(), address, rkey);
                Ok((address, rkey))
            }
            Self::Verbs(responder) => responder.register(region),
        }
    }

    /// Replaces the queue pair. Nothing that was sent to the old one lands after this.
    pub fn connect(
        &mut self,
        requester: Requester,
        first_psn: u32,
        mtu: u32,
        random: &mut Random,
    ) -> Result<Endpoint, CollectorError> {
        match self {
            Self::BuiltIn(responder) => {
                // The lowest numbers have meanings of their own.
                let number = (random.draw(24)? as u32).max(16);
                responder.connect(QueuePairSettings { number, requester, first_psn, mtu });
                Ok(Endpoint { address: responder.address(), queue_pair: number, mtu })
            }
            Self::Verbs(responder) => responder.connect(requester, first_psn, mtu),
        }
    }

    /// Adds the immediate data that has arrived to `wakes`, and posts its receives again.
    #[inline]
    pub fn take_immediates(&mut self, wakes: &mut Vec<u32>) {
        match self {
            Self::BuiltIn(responder) => responder.take_immediates(wakes),
            Self::Verbs(responder) => responder.take_immediates(wakes),
        }
    }

    /// How many FETCH_ADDs it remembers the answers to.
    pub fn atomics(&self) -> u32 {
        match self {
            Self::BuiltIn(_) => built_in::REMEMBERED_ATOMICS as u32,
            Self::Verbs(responder) => responder.atomics(),
        }
    }

    pub fn is_in_error(&self) -> bool {
        match self {
            Self::BuiltIn(responder) => responder.is_in_error(),
            Self::Verbs(responder) => responder.is_in_error(),
        }
    }
}
