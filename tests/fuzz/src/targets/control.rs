//! Both directions of the control connection, each message handed to the role that acts on it; and bookmarks.

use std::sync::LazyLock;

use hopscope_collector::Bookmark;
use hopscope_detect::{DetectConfig, Rules};
use hopscope_model::ledger::Ledger;
use hopscope_model::{Span, Timestamp};
use hopscope_reporter::Reporter;
use hopscope_translator::Translator;
use hopscope_wire::Train;
use hopscope_wire::control::{CONTROL_VERSION, Reply, Request, Role};
use hopscope_wire::dta::Flags;
use hopscope_wire::orders::RecordedReport;
use serde_json::{from_slice, to_vec};

use crate::checks;
use crate::rig::{self, Events, SENDER};
use crate::samples;
use crate::script::{AFTER_1_S, START, script, steps};

/// A step of this kind is recorded reports, not in hexadecimal.
const RECORDING: u8 = 1;

/// What a translator gets to work on after each reply.
static DTA: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let own = samples::dta(Flags::ESSENTIAL.with(Flags::IMMEDIATE, true)).swap_remove(0);
    [own, super::dta::others(Flags::default())].concat()
});

fn hear(request: Request, sum: &mut Ledger) {
    assert_eq!(from_slice::<Request>(&to_vec(&request).unwrap()).unwrap(), request);
    match request {
        Request::Hello { role: Role::Translator(requester), .. } => {
            assert!(
                rig::collector(&rig::config(), &Events::default())
                    .connect(START, requester)
                    .unwrap()
                    .is_sound()
            );
        }
        Request::Counts { mut ledger } => {
            sum.absorb(&ledger);
            ledger.close();
            sum.absorb(&ledger);
            to_vec(&sum.statement()).unwrap();
        }
        _ => {}
    }
}

fn report(reporter: &mut Reporter, now: Timestamp) {
    for now in [now, now + Span::from_secs(40)] {
        for report in samples::FEW_REPORTS.iter().map(|report| report.at(now)) {
            reporter.receive_captured(report);
            reporter.taps.record(report.into());
        }
        reporter.tick(now);
        reporter.taps.take_recordings(now);
    }
    checks::ledger(&reporter.ledger());
}

fn translate(translator: &mut Translator, now: Timestamp) {
    DTA.iter().for_each(|packet| translator.receive(now, SENDER, Train::single(packet)));
    translator.tick(now + Span::from_secs(3));
    translator.output().clear();
    checks::ledger(&Ledger { translator: Some(translator.ledger()), ..Ledger::default() });
}

fn resume(bookmark: Bookmark) {
    let config = rig::config();
    let (mut translator, mut collector) =
        (Translator::new(&config.translator), rig::collector(&config, &Events::default()));
    collector.resume(Some(bookmark), |_, bookmark| assert!(Bookmark::parse(&bookmark.to_text()).is_some()));
    translator.connect(&collector.connect(START, translator.requester()).unwrap());
    DTA.iter().for_each(|packet| translator.receive(START, SENDER, Train::single(packet)));
    translator.flush();
    translator.output().trains().for_each(|train| collector.receive(START, rig::TRANSLATOR, train));
    collector.drain_all(START);
    checks::ledger(&collector.ledger());
}

fn read_recording(bytes: &[u8]) {
    for report in RecordedReport::all_in(bytes) {
        let mut again = Vec::new();
        report.append_to(&mut again);
        assert_eq!(Vec::from_iter(RecordedReport::all_in(&again)), [report]);
    }
}

pub fn run(input: &[u8]) {
    let (config, mut sum, mut reporter, mut translator) = (rig::config(), Ledger::default(), None, None);
    for step in steps(input) {
        let (now, line) = (step.now, step.bytes);
        let new_reporter = || {
            let mut reporter = Reporter::new(&config.reporter, Rules::default(), 1);
            reporter.taps.start_recorder(1, None);
            reporter
        };
        if step.kind == RECORDING {
            read_recording(line);
        } else if let Ok(request) = from_slice(line) {
            hear(request, &mut sum);
        } else if let Some(bookmark) = str::from_utf8(line).ok().and_then(Bookmark::parse) {
            resume(bookmark);
        } else if let Ok(reply) = from_slice::<Reply>(line) {
            let translator = translator.get_or_insert_with(|| Translator::new(&config.translator));
            match reply {
                Reply::Rules { detect } if let Ok(rules) = detect.rules() => {
                    let reporter = reporter.get_or_insert_with(new_reporter);
                    reporter.start_over(0, rules, now);
                    report(reporter, now);
                }
                Reply::Noted { orders: Some(orders), .. } => {
                    let reporter = reporter.get_or_insert_with(new_reporter);
                    reporter.taps.apply_orders(0, orders);
                    report(reporter, now);
                }
                Reply::Memory(memory) if memory.is_sound() => {
                    translator.connect(&memory);
                    translate(translator, now);
                }
                Reply::Noted { stored: Some(stored), .. } => translator.hear_stored(now, stored),
                _ => {}
            }
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (config, mut recorded) = (rig::config(), Vec::new());
    let requester = Translator::new(&config.translator).requester();
    let mut memory = rig::collector(&config, &Events::default()).connect(START, requester).unwrap();
    memory.earlier = Some(Default::default());
    let mut reporter = Reporter::new(&config.reporter, Rules::default(), 1);
    report(&mut reporter, START);
    let hello =
        |role| Request::Hello { version: CONTROL_VERSION, token: Some("token".into()), process: 1, role };
    let requests = [
        hello(Role::Reporter),
        hello(Role::Translator(requester)),
        Request::Counts {
            ledger: Ledger { translator: Some(Default::default()), ..reporter.ledger() }.into(),
        },
        Request::Recording { freeze: 1, reports: "00".into(), reading: Some("{}".into()) },
    ];
    let replies = [
        Reply::Memory(memory.into()),
        Reply::Noted { stored: Some([1, 2, 3]), orders: None },
        Reply::Rules { detect: DetectConfig::default() },
        Reply::Noted { stored: None, orders: Some(samples::orders()) },
    ]
    .map(|reply| to_vec(&reply).unwrap());
    RecordedReport { time: START, sender: SENDER, link: None, payload: b"report" }.append_to(&mut recorded);
    let bookmark = br#"{"version":1,"lists":{"memory":7,"tails":[0,1,2]},"streams":[{"origin":{"reporter":1,"epoch":1},"list":2,"stamp":3,"time":4}]}"#;
    let lines = requests.map(|request| to_vec(&request).unwrap()).into_iter().chain(replies.clone());
    let mut seeds = Vec::from_iter(lines.chain([bookmark.into()]).map(|line| script([(0, line)])));
    seeds.push(script([0, 1, 0, 2, 3].map(|reply| (AFTER_1_S, &replies[reply]))));
    seeds.push(script([(RECORDING, recorded)]));
    seeds
}
