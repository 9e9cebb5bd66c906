//! Chooses what goes wrong, where and when. Incidents never overlap, so each symptom has one cause.

use fastrand::Rng;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::{TCP, UDP};

use super::connection::{Connection, Service, any_host};
use super::scene::{Fault, Scene};
use super::topology::{PORTS, Port};
use super::traffic::{Sender, Style};
use crate::link::{FULL_FRAME, time_on_wire};
use crate::random::{millis, pick};
use crate::truth::IncidentKind;

// Rates are percent of a link. One is clearly the largest, so that there is a top culprit to find.
const INCAST_RATES: [u64; 7] = [55, 18, 18, 18, 18, 18, 18];
const TAIL_DROP_RATES: [u64; 2] = [58, 48];
/// On every link but the chosen one. It leaves room for both elephants, so that no other queue fills.
const MAX_RATE_ELSEWHERE: u64 = 60;

const INCAST_SERVICES: [Service; 3] = [(TCP, 7337), (TCP, 9866), (TCP, 11211)];
/// UDP, because TCP would back off at the first loss.
const STREAM_SERVICES: [Service; 2] = [(UDP, 5004), (UDP, 5201)];
/// A culprit's connection stays open this long, for whoever follows an incident to its flows.
const CULPRIT_LIFETIME: Span = Span::from_secs(45);

pub struct IncidentScheduler {
    rng: Rng,
    /// The rest of a round that has each kind once, the next kind last.
    round: Vec<IncidentKind>,
}

/// An incident to come, and the senders that it needs with their starting times.
pub struct Plan {
    pub scene: Scene,
    pub senders: Vec<(Timestamp, Sender)>,
}

impl IncidentScheduler {
    pub fn new(rng: Rng) -> Self {
        Self { rng, round: IncidentKind::FAT_TREE.into_iter().rev().collect() }
    }

    pub fn plan(&mut self, now: Timestamp, steady: &[Connection]) -> Plan {
        let kind = self.next_kind();
        let rng = &mut self.rng;
        // Longer than the silence that ends an episode of congestion.
        let start = now + millis(rng, 1500..=2500);
        let (fault, duration, culprits) = match kind {
            IncidentKind::Incast => {
                let (port, service) = (any_host(rng).port(), pick(rng, &INCAST_SERVICES));
                let duration = Span::from_micros(rng.u64(1700..=2400));
                (Fault::Overload(port), duration, converge_on(rng, port, service, &INCAST_RATES))
            }
            IncidentKind::TailDrops => {
                let (port, service) = (busy_cable(rng, steady), pick(rng, &STREAM_SERVICES));
                (
                    Fault::Overload(port),
                    millis(rng, 90..=120),
                    converge_on(rng, port, service, &TAIL_DROP_RATES),
                )
            }
            IncidentKind::LinkFailure => {
                (Fault::CableDown(busy_cable(rng, steady)), millis(rng, 3500..=5000), Vec::new())
            }
            IncidentKind::SlowSwitch => {
                let (switch, delay) =
                    (busy_cable(rng, steady).switch(), Span::from_micros(rng.u64(300..=700)));
                (Fault::Slow(switch, delay), millis(rng, 2000..=3000), Vec::new())
            }
            _ => unreachable!("a round has only the fat-tree's kinds"),
        };

        let until = start + duration;
        let mut senders = Vec::new();
        for (connection, rate) in culprits {
            // The trickle shows the flow's usual latency before the burst and after it.
            senders.push((now, Sender::steady(rng, connection, start + CULPRIT_LIFETIME)));
            let mean_gap = time_on_wire(FULL_FRAME).0 * 100 / rate;
            let gap = mean_gap * 3 / 4..=mean_gap * 5 / 4;
            senders.push((
                start,
                Sender { connection, style: Style::Culprit, gap, frames_left: u64::MAX, until },
            ));
        }
        Plan { scene: Scene::new(kind, fault, start..until), senders }
    }

    fn next_kind(&mut self) -> IncidentKind {
        let kind = self.round.pop().expect("a round is refilled as it runs out");
        if self.round.is_empty() {
            self.round.extend(IncidentKind::FAT_TREE);
            self.rng.shuffle(&mut self.round);
        }
        kind
    }
}

/// A port between switches by which a steady connection leaves, so that a fault there is felt.
fn busy_cable(rng: &mut Rng, steady: &[Connection]) -> Port {
    loop {
        let route = pick(rng, steady).route();
        let port = pick(rng, route.steps()).egress;
        if port.peer().is_some() {
            return port;
        }
    }
}

/// Connections that ECMP sends out of `target`, and that crowd no other link.
///
/// The search ends because a host's port has three ways in, which hold the incast's rates however the first
/// are placed, and every other port has at least two ways in and two ways on.
fn converge_on(rng: &mut Rng, target: Port, service: Service, rates: &[u64]) -> Vec<(Connection, u64)> {
    let (mut leaving, mut entering) = ([0; PORTS], [0; PORTS]);
    let mut chosen = Vec::<(Connection, u64)>::new();
    while let Some(&rate) = rates.get(chosen.len()) {
        let connection = Connection::between_any_hosts(rng, service);
        let route = connection.route();
        let other_ports = || route.steps().iter().map(|step| step.egress).filter(|port| *port != target);
        let from_host = connection.src_host.port().index();
        let fits = |load: u64| load + rate <= MAX_RATE_ELSEWHERE;
        if route.leaves_by(target)
            && fits(entering[from_host])
            && other_ports().all(|port| fits(leaving[port.index()]))
            && chosen.iter().all(|(other, _)| *other != connection)
        {
            entering[from_host] += rate;
            other_ports().for_each(|port| leaving[port.index()] += rate);
            chosen.push((connection, rate));
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_port_can_be_overloaded_alone() {
        let rng = &mut Rng::with_seed(1);
        for target in Port::all().flat_map(|port| [port; 20]) {
            let rates: &[u64] = if target.peer().is_some() { &TAIL_DROP_RATES } else { &INCAST_RATES };
            let culprits = converge_on(rng, target, (UDP, 1), rates);
            for port in Port::all() {
                let crossing = culprits.iter().filter(|(connection, _)| connection.route().leaves_by(port));
                let load: u64 = crossing.map(|(_, rate)| rate).sum();
                assert!(if port == target { load > 100 } else { load <= 60 }, "{port:?} carries {load}%");
            }
        }
    }
}
