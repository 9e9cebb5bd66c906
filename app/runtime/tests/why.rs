//! Scores `why` and `incidents` against the fabric's own record of what it staged.

use std::sync::mpsc;

use hopscope_detect::Rules;
use hopscope_explain::{Cause, Explanation, Memory, Place, Question, incidents, why};
use hopscope_fabric::{Enqueuing, Fabric, FabricConfig, Incident, IncidentKind};
use hopscope_model::{Event, FlowFilter, FlowKey, LinkKey, Span, Timestamp};
use hopscope_runtime::{Engine, Pipeline};
use hopscope_settings::Config;

const START: Timestamp = Timestamp(1_767_607_200_000_000_000);
/// Each stages one incident of every kind, two of which fill a queue.
const SEEDS: u64 = 50;
/// Less than the time between two incidents.
const MARGIN: Span = Span::from_millis(600);

fn run(seed: u64) -> (Vec<Event>, Vec<Incident>, Vec<Enqueuing>) {
    let ((sink, batches), mut config) = (mpsc::channel(), Config::default());
    config.collector.store_mib = 1;
    let mut pipeline =
        Pipeline::build(&config, seed, Box::new(move |batch| sink.send(batch).unwrap())).unwrap();
    let mut fabric = Fabric::new(&FabricConfig { seed, ..FabricConfig::default() }, START);
    fabric.details.enqueuings = Some(Vec::new());
    let (mut until, mut staged) = (START, Vec::new());
    while staged.len() < IncidentKind::FAT_TREE.len() {
        until = until + MARGIN;
        fabric.advance(until, |time, sender, payload| pipeline.receive(time, sender.into(), payload));
        staged.extend(fabric.take_incidents());
    }
    pipeline.finish();
    assert!(pipeline.ledger().is_balanced());
    (batches.try_iter().flatten().collect(), staged, fabric.details.enqueuings.unwrap())
}

/// What a user would ask who knows a flow that was slow, and roughly when.
fn ask(history: &mut Memory, flow: &FlowKey, truth: &Incident) -> Option<Explanation> {
    let filter = FlowFilter { since: Some(truth.start - MARGIN), ..FlowFilter::of(flow) };
    let question = Question { filter, until: Some(truth.end + MARGIN), ..Question::default() };
    let Ok(mut answers) = why(history, &question, &(), 1);
    answers.items.pop()
}

#[derive(Debug, Default)]
struct Score {
    queues_filled: u32,
    asked_by_victim: u32,
    true_queue: u32,
    true_top_culprit: u32,
    true_slow_switch: u32,
    true_link: u32,
}

fn score_filled_queue(history: &mut Memory, truth: &Incident, enqueuings: &[Enqueuing], score: &mut Score) {
    let queue = LinkKey::new(truth.node_id, truth.egress_port).queue(truth.queue_id.unwrap());
    let during: Vec<_> = enqueuings
        .iter()
        .filter(|it| it.queue == queue && (truth.start..truth.end).contains(&it.time))
        .collect();
    let filling = &during[..=during.iter().position(|it| Some(it.occupancy) == truth.peak).unwrap()];
    // The bystander that met the deepest queue. A short incast may have none, and then its least culprit asks.
    let congested = |it: &&&Enqueuing| it.occupancy >= Rules::default().congestion_high;
    let victim = during
        .iter()
        .filter(congested)
        .filter(|it| truth.victims.contains(&it.flow))
        .max_by_key(|it| it.occupancy);
    let asker = victim.map_or(truth.culprits[truth.culprits.len() - 1].flow, |it| it.flow);
    score.queues_filled += 1;
    score.asked_by_victim += u32::from(victim.is_some());
    let Some(answer) = ask(history, &asker, truth) else { return };
    let place = Place { node_id: truth.node_id, egress_port: truth.egress_port, queue_id: truth.queue_id };
    score.true_queue += u32::from(answer.cause == Cause::Congestion && answer.place == place);
    score.true_top_culprit +=
        u32::from(answer.blame.culprits.flows().next() == Some(&truth.culprits[0].flow));
    let crossed_while_filling = |flow: &FlowKey| filling.iter().any(|it| it.flow == *flow);
    assert!(answer.blame.culprits.flows().all(crossed_while_filling), "{answer:?} {truth:?}");
    assert!(answer.blame.culprits.0.is_sorted_by(|first, second| first.share >= second.share), "{answer:?}");
    assert_eq!(answer.drops, truth.drops);
}

fn score_link_failure(history: &mut Memory, truth: &Incident, score: &mut Score) {
    let filter = FlowFilter { since: Some(truth.start - MARGIN), ..FlowFilter::default() };
    let Ok(found) =
        incidents(history, &Question { until: Some(truth.end + MARGIN), ..filter.into() }, &(), 10);
    let [item] = &found.items[..] else { return };
    let mut ends = [Some(item.place.node_id), item.far_end.map(|end| end.node_id)];
    let mut true_ends = [Some(truth.node_id), truth.far_end.map(|end| end.node_id)];
    ends.sort();
    true_ends.sort();
    let has_only_victims = item.flows.iter().all(|flow| truth.victims.contains(flow));
    score.true_link += u32::from(ends == true_ends && has_only_victims && item.drops == truth.drops);
}

#[test]
fn the_true_queue_culprit_switch_and_link_are_named() {
    let mut score = Score::default();
    for (events, staged, enqueuings) in (1..=SEEDS).map(run) {
        let history = &mut Memory::of(&events);
        for truth in &staged {
            match truth.kind {
                IncidentKind::Incast | IncidentKind::TailDrops => {
                    score_filled_queue(history, truth, &enqueuings, &mut score)
                }
                IncidentKind::LinkFailure => score_link_failure(history, truth, &mut score),
                IncidentKind::SlowSwitch => {
                    let answer = ask(history, &truth.victims[0], truth).unwrap();
                    assert!(answer.blame.culprits.0.is_empty(), "{answer:?}");
                    score.true_slow_switch +=
                        u32::from(answer.cause == Cause::SlowHop && answer.place.node_id == truth.node_id);
                }
                other => panic!("the fat-tree staged {other:?}"),
            }
        }
    }
    println!("{score:?}");
    assert!(
        score.queues_filled == 100 && score.true_queue >= 99 && score.true_top_culprit >= 95,
        "{score:?}"
    );
    assert!(
        score.asked_by_victim >= 50 && score.true_slow_switch >= 48 && score.true_link >= 48,
        "{score:?}"
    );
}
