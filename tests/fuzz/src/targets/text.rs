//! Text: single values, typed times, query parameters, `--set`, settings files, inventories, HTTP headers and
//! InfluxDB's replies.

use hopscope_api::{Parameters, check_origin, parse_key};
use hopscope_archive::Cursor;
use hopscope_collector::FlowScan;
use hopscope_exporters::interpret_influx_reply;
use hopscope_model::{
    EventId, Filters, FlowFilter, Span, Timestamp, When, Zone, parse_prefix, parse_protocol,
};
use hopscope_settings::{Config, Sources};
use hopscope_wire::int::HopLayout;
use http::{HeaderMap, header};
use serde_json::Value;

use crate::script::{START, take};
use crate::{rig, samples};

// The first byte says what the text is. Anything else is a single value.
const QUERY: u8 = b'?';
const ASSIGNMENTS: u8 = b'=';
const FILE: u8 = b'[';
const HOST_AND_ORIGIN: u8 = b'@';
const INVENTORY: u8 = b',';
const INFLUX_REPLY: u8 = b'<';
const TIMES: u8 = b'~';

/// What is shown reads back as what it showed.
macro_rules! round_trip {
    ($text:expr, $($type:ty),*) => {$(
        if let Ok(value) = $text.parse::<$type>() {
            assert_eq!(value.to_string().parse::<$type>().unwrap().to_string(), value.to_string());
        }
    )*};
}

fn value(text: &str) {
    round_trip!(text, Timestamp, EventId, HopLayout, Cursor);
    if let Ok(span) = text.parse::<Span>() {
        // A duration is read through a float.
        assert!(span.to_string().parse::<Span>().unwrap().0.abs_diff(span.0) <= span.0 >> 50, "{span}");
        assert!(!span.rounded().is_empty());
    }
    if let Ok(prefix) = parse_prefix(text) {
        assert_eq!(parse_prefix(&prefix.to_string()), Ok(prefix));
    }
    assert!(parse_key(text, 12).ok().is_none_or(|key| key.len() == 12));
    let _ = (
        parse_protocol(text),
        text.parse::<When>().map(|when| when.resolve(START)),
        FlowScan::new(&FlowFilter::default(), 1, Some(text)),
    );
}

/// A zone, a start and an end, with `|` between them. An appliance is sent what was read, and must read the same.
fn times(text: &str) {
    let mut parts = text.splitn(3, '|');
    let (Some(Ok(zone)), since, until) = (parts.next().map(str::parse::<Zone>), parts.next(), parts.next())
    else {
        return;
    };
    let mut filters = Filters { tz: Some(zone), ..Filters::default() };
    let outcome = filters.read_times(|name| if name == "until" { until } else { since }, || Ok(START));
    let Ok(is_typed) = outcome else { return };
    assert_eq!(filters.since, filters.at, "{text}");
    if let (Some(When::At(since)), Some(When::At(until))) = (filters.since, filters.until) {
        assert!(since <= until || !is_typed, "{text}");
    }
    for when in [filters.since, filters.until].into_iter().flatten().filter(|it| matches!(it, When::At(_))) {
        assert_eq!(when.to_string().parse::<When>(), Ok(when), "{text}");
    }
    assert_eq!(filters.period(START).text.starts_with("Times in "), since.is_some(), "{text}");
}

fn query(text: &str) {
    let pairs = text.split('&').filter_map(|pair| pair.split_once('='));
    let mut parameters =
        Parameters::new(pairs.map(|(name, value)| (name.into(), value.into())).collect(), Default::default());
    assert!(parameters.paging().ok().is_none_or(|paging| (1..=1000).contains(&paging.limit)));
    let _ = (parameters.filters(hopscope_model::Listing::Events), parameters.wait(), parameters.finish());
}

/// A request that is let through has an origin on its own host, or on the one that is allowed.
fn host_and_origin(text: &str) {
    let (host, origin) = text.split_once(' ').unwrap_or((text, text));
    let (Ok(host_value), Ok(origin_value)) = (host.parse(), origin.parse()) else { return };
    let headers = HeaderMap::from_iter([(header::HOST, host_value), (header::ORIGIN, origin_value)]);
    if check_origin(&headers, &["proxy.example".into()]).is_ok() {
        let origin = origin.to_lowercase();
        assert!(origin.contains(&host.to_lowercase()) || origin.contains("proxy.example"), "{text}");
    }
}

/// What is read is written as a file with the same names.
fn inventory(text: &str) {
    let read = |bytes: &[u8]| {
        let mut reader = hopscope_inventory::Reader::default();
        reader.add("file", bytes).and_then(|()| reader.finish())
    };
    let (Ok(rows), mut written) = (read(text.as_bytes()), Vec::new()) else { return };
    hopscope_inventory::write_csv(&rows, &[], &mut written).unwrap();
    assert!(read(&written).ok().is_none_or(|again| again.keys().eq(rows.keys())), "{text}");
    let _ = hopscope_inventory::Inventory::from(rows).find_prefixes("tenant=a");
}

fn influx_reply(reply: &str) {
    for status in [200, 400, 401, 422, 500] {
        if let Err(error) = interpret_influx_reply(status, reply) {
            assert!(error.len() < 8192 && !error.contains(char::is_control), "{error}");
        }
    }
}

/// Settings that were accepted must work. The collector's sizes are left out, as they ask for memory.
fn try_out(mut config: Config) {
    let _ = (config.influx.check(), config.kafka.check());
    let sizes = rig::config().collector;
    let collector = &mut config.collector;
    (collector.store_mib, collector.list_entries) = (sizes.store_mib, sizes.list_entries);
    collector.counter_slots = sizes.counter_slots;
    collector.stores.iter_mut().for_each(|store| store.slots = 16);
    collector.lists.iter_mut().for_each(|list| list.entries = 16);
    rig::through_pipeline(&config, |pipeline| {
        for (turn, report) in (0..).zip(samples::FEW_REPORTS.iter()) {
            pipeline.receive_captured(report.at(START + Span::from_secs(6).times(turn)));
        }
    });
}

pub fn run(mut input: &[u8]) {
    let ([kind], text) = (take(&mut input), String::from_utf8_lossy(input));
    // Such a setting has a file read, and a fuzzer must not choose which.
    if text.to_lowercase().contains("file") {
        return;
    }
    let loaded = match kind {
        QUERY => return query(&text),
        TIMES => return times(&text),
        HOST_AND_ORIGIN => return host_and_origin(&text),
        INVENTORY => return inventory(&text),
        INFLUX_REPLY => return influx_reply(&text),
        ASSIGNMENTS => {
            Sources { assignments: text.lines().map(String::from).collect(), ..rig::sources() }.load()
        }
        FILE => {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, input).unwrap();
            Sources { file: Some(file.path().into()), ..rig::sources() }.load()
        }
        _ => return value(&text),
    };
    loaded.into_iter().for_each(try_out);
}

fn assignments(key: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(table) => {
            table.iter().flat_map(|(name, it)| assignments(&format!("{key}.{name}"), it)).collect()
        }
        Value::Null => vec![format!("{}=1", &key[1..])],
        value => vec![format!("{}={value}", &key[1..])],
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let written = [
        " 1.5 ms",
        " 2026-01-05T10:00:00.5+01:00",
        " 2001:db8::/32",
        " 0x0a0b",
        "~Europe/Paris|23:50|0:10:30.5",
        "~UTC|Yesterday 14:05 -05:00|today",
        "~+14:00|1970-01-02|2554-07-20",
        "~Europe/Paris|2026-03-29T01:30|2026-10-25 02:30+01",
        "~America/Sao_Paulo|2017-10-15|2026-01-05 09:00 [Asia/Tokyo]",
        "~Z|5m ago|now",
        ",Title\r\nName;Node ID;Port;Prefix;Tenant\r\na;1;;;\r\n\"b;\";a;2;;\r\nc;;;10.0.0.0/8;a\r\nd;;;10.1.0.1-10.1.0.9;b",
        "[[[detect.overrides]]\nnode = 1\ncongestion_high = '20us'\n[[detect.overrides]]\nlabel = 'a=b'\ncongestion_low = '1KB'",
        "@localhost:7470 http://localhost:7470",
        "@[::1]:7470 https://proxy.example",
        r#"<{"error":"partial write: unable to parse 'a': bad timestamp dropped=2"}"#,
        " 1767607200000000000-3",
        " 0123456789abcdef0123456789abcdef",
        " node_id:32, skip:8, queue_occupancy:24, ...",
        "?src-ip=10.0.0.0/8&dst_port=80&protocol=udp&node=3&since=5m&until=1s&limit=10&wait=1s",
        "?type=drop,congestion&reason=start&egress_port=1&queue_id=0&cursor=7",
        "[\u{feff}[detect]\r\nrefresh = '1S'\r\nexpiry = '2s'\r\n[names.ports]\n'1:2' = 'up'\n[names.nodes]\n1 = 'a'",
        "[[[reporter.senders]]\naddress = '127.0.0.0/8'\nhop_layout = 'node_id:32, ...'\nclock_bits = 32",
        "[[[collector.stores]]\nname = 'a'\nkey_bytes = 8\n[[collector.lists]]\nname = 'b'\nentry_bytes = 9",
        "[[[watch.flows]]\nprotocol = 'udp'\n[[collectors]]\nname = 'a'\ntranslator = 'a:1'\ncontrol = 'a:2'",
        "[[influx]\nurl = 'http://user:word@localhost:8086'\n[kafka]\nbrokers = 'a:1,b:2'\nproperties = {'a.b' = 'c'}",
    ];
    let every_key = assignments("", &serde_json::to_value(Config::default()).unwrap());
    let seeds = written.map(String::from).into_iter().chain(every_key.iter().map(|line| format!("={line}")));
    seeds.map(String::into_bytes).collect()
}
