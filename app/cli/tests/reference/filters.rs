//! docs/reference/filters.md, and the console's table of filters.

use hopscope_model::{FILTERS, Filter, FilterKind, Listing};

use crate::assert_current;

/// With its command and its routes.
const LISTINGS: [(Listing, &str, &str); 13] = [
    (Listing::Flows, "`flows`", "`/flows`"),
    (Listing::Events, "`events`", "`/events`, `/events/live`"),
    (Listing::Why, "`why`", "`/why`"),
    (Listing::Incidents, "`incidents`", "`/incidents`"),
    (Listing::Paths, "`path`", "`/paths`"),
    (Listing::Packets, "`packets`", "`/packets`, `/packets/flows`, `/packets/plot`"),
    (Listing::Traffic, "`top`", "`/traffic`"),
    (Listing::Stats, "`stats`", "`/stats`, `/stats/heatmap`, `/stats/histograms`"),
    (Listing::Watch, "`watch add`", "the body of `POST /watches`"),
    (Listing::Topology, "none", "`/topology`"),
    (Listing::Thresholds, "`config show`", "`/thresholds`"),
    (Listing::Gaps, "none", "`/gaps`"),
    (Listing::Period, "none", "`/period`"),
];

const HEAD: &str = "\
# Filters

<!-- `make reference` writes this page from common/model/src/filter.rs. -->

The [commands](commands.md), the [HTTP API](http-api.md), the console and the Python client share one set of filters.
An item must meet every filter that is given. These three ask the same question:

```sh
hopscope events --type flow_path --dst-ip 10.3.0.0/16 --since 5m
curl 'http://127.0.0.1:7470/api/v1/events?type=flow_path&dst_ip=10.3.0.0/16&since=5m'
python3 -c 'import hopscope; print(*hopscope.Client().events(type=\"flow_path\", dst_ip=\"10.3.0.0/16\", since=\"5m\"))'
```
";

const TAIL: &str = "
## Times

| You type | It means |
|---|---|
| `30s`, `2h`, `5m ago`, `now` | that long before now |
| `14:05`, `14:05:30` | the last time that clocks showed it; as `until`, the first time after a `since` that is no duration |
| `yesterday 14:05`, `today 14:05`, `2026-01-05 09:00`, `2026-01-05T09:00` | that time of that day |
| `yesterday`, `today`, `2026-01-05` | the start of that day; as `until`, its end |
| `14:05Z`, `14:05+02:00`, `2026-01-05 09:00 Europe/Paris` | the same in that zone |

A time that names no zone is in that of `tz`, and otherwise local: a command uses its own machine's zone, a route the
appliance's, and the console the browser's. A time that daylight saving skips or repeats is refused, and the message
gives the offsets to choose from.

A command logs how it read such times. A route says so in the header `hopscope-period`, and `/why`, `/incidents` and
`/paths` also in the field `period`.
## How they match

- Now is the time on the appliance's clock. With `--from`, it is the capture's end, so `14:05` is on the capture's day.
- Both ends of a period are included. For a live flow, `since` applies to its last update. Statistics cover
  [whole intervals](../guides/statistics.md#choose-the-period), and not the one that begins at `until`.
- A congestion event matches the filters of a flow through any flow that was seen in it. An event that is only about
  a queue or a port never matches them.
- A path change matches `node` through its new path or its previous one.
- A live flow matches `type` and `reason` if they allow the events that describe one: the type `flow_path`,
  `flow_latency` or `hop_latency`, and the reason `new`, `change` or `refresh`.
- These commands and routes refuse a filter that they do not take, and name it.
- A route also reads `src-ip` as `src_ip`, and takes an empty value as no filter.
- In Python, a time may also be a `datetime`, and a duration a `timedelta`.
";

fn quoted<'a>(names: impl IntoIterator<Item = &'a str>, quote: char) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("{quote}{name}{quote}"))).join(", ")
}

fn values(filter: &Filter) -> String {
    match filter.kind {
        FilterKind::Prefix => "IPv4 or IPv6, such as `10.0.0.2` or `2001:db8::/32`, or several with commas; a [name or label](../guides/inventory.md#ask-by-name), such as `rack-b` or `tenant=blue`".to_owned(),
        FilterKind::Protocol => "a name, or 0 to 255".to_owned(),
        FilterKind::Number(most) if filter.takes_name() => format!("0 to {most}, or a name"),
        FilterKind::Number(most) => format!("0 to {most}"),
        FilterKind::Time => "[a time or a duration](#times)".to_owned(),
        FilterKind::Zone => "such as `UTC`, `Europe/Paris` or `+02:00`".to_owned(),
        FilterKind::Names => quoted(filter.choices(), '`'),
        FilterKind::EventId => "an event's `id`".to_owned(),
    }
}

#[test]
fn reference_filters() {
    let mut text =
        format!("{HEAD}\n## The filters\n\n| Parameter | Flag | Meaning | Values |\n|---|---|---|---|\n");
    for filter in FILTERS {
        text += &format!(
            "| `{}` | `--{}` | {} | {} |\n",
            filter.name,
            filter.flag(),
            filter.help,
            values(filter)
        );
    }
    text += "\n## Where they apply\n\n| Command | Route, under `/api/v1` | Filters |\n|---|---|---|\n";
    for (listing, command, routes) in LISTINGS {
        text += &format!("| {command} | {routes} | {} |\n", quoted(listing.filters().map(|it| it.name), '`'));
    }
    assert_current("docs/reference/filters.md", &(text + TAIL));
}

#[test]
fn reference_console_filters() {
    let mut text =
        "// `make reference` writes this file from common/model/src/filter.rs.\n\nexport const FILTERS = {\n"
            .to_owned();
    for Filter { name, label, kind, .. } in FILTERS {
        let kind = format!("{kind:?}").to_lowercase().replace(|it: char| !it.is_alphabetic(), "");
        text += &format!("  {name}: {{ label: {label:?}, kind: {kind:?} }},\n");
    }
    text += "};\n\nexport const LISTINGS = {\n";
    for listing in [Listing::Flows, Listing::Events, Listing::Why] {
        let names = quoted(listing.filters().map(|it| it.name), '"');
        text += &format!("  {}: [{names}],\n", format!("{listing:?}").to_lowercase());
    }
    assert_current("app/api/web/filter_table.js", &(text + "};\n"));
}
