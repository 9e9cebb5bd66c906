//! What is wrong with one sender's reports, or with how they are read.

use std::net::IpAddr;

use hopscope_detect::{Depth, DetectConfig};
use hopscope_model::Span;
use hopscope_model::drop_reasons::DropCodes;
use hopscope_wire::Refusal;
use hopscope_wire::int::{Dialect, Format, Protocol, Quirk, ReportError, TimeUnit};

use crate::findings::Severity::{Note, Problem, Warning};
use crate::findings::{Diagnosis, Severity};
use crate::layout::NODE_IDS_ONLY;
use crate::sender_summary::identify;
use crate::survey::{FieldUse, Sender};

/// One sender under examination.
pub struct SenderChecks<'a> {
    pub address: IpAddr,
    pub sender: &'a Sender,
    pub format: &'a Format,
    pub diagnosis: &'a mut Diagnosis,
}

impl SenderChecks<'_> {
    pub fn examine(mut self, detect: &DetectConfig) {
        self.check_rejections();
        self.check_layout();
        self.check_paths();
        self.check_clocks();
        self.check_units(detect);
        self.check_drops();
        self.check_wide_numbers();
    }

    fn add(&mut self, severity: Severity, code: &'static str, text: impl Into<String>) {
        self.diagnosis.add(severity, code, Some(self.address), text.into());
    }

    fn suggest(&mut self, key: &'static str, value: &str) {
        self.diagnosis.suggested_settings.set(Some(self.address), key, value);
    }

    fn check_rejections(&mut self) {
        if let count @ 1.. = self.sender.unsignalled {
            self.add(Problem, "wrong_signal", format!("{count} reports hold INT that is passed over, since it matches none of int_dscp, int_port and probe_marker."));
        }
        let (rejected, unread) = (self.sender.rejected.tally(), self.sender.stacks_unread.tally());
        for cause in ReportError::ALL {
            let (name, received) = (cause.name(), self.sender.received);
            if let Some(count) = rejected.get(name) {
                let severity = if 10 * count >= received { Problem } else { Warning };
                self.add(
                    severity,
                    "rejected",
                    format!("{count} of {received} are rejected as {name}: {cause}."),
                );
            }
            if let Some(count) = unread.get(name) {
                self.add(
                    Warning,
                    "stack_unread",
                    format!("In {count} drop or queue reports the stack is left unread as {name}: {cause}."),
                );
            }
        }
    }

    fn check_layout(&mut self) {
        let Sender { trials, clocks, .. } = self.sender;
        let is_contradicted = clocks.is_contradicted();
        let rejected = self.sender.rejected.tally();
        let unread: u64 = [ReportError::UnknownLayout, ReportError::BadStackLength]
            .iter()
            .filter_map(|cause| rejected.get(cause.name()))
            .sum();
        if is_contradicted {
            let (wrong, of) = (clocks.contradicted, clocks.compared);
            self.add(Problem, "implausible_hops", format!(
                "The hops look wrong: in {wrong} of {of}, the latency is far from the time between the timestamps. \
                 The layout is not what the sender uses, or the sender fills a field wrongly."
            ));
        } else if unread == 0 {
            return;
        }
        let stated_bits = trials.sample.first().map_or(0, |hop| 32 * hop.split(' ').count());
        if let Some(described) = self.format.hop_layout.as_ref().map(|layout| layout.bits())
            && unread > 0
            && ![0, described].contains(&stated_bits)
        {
            let text = format!(
                "hop_layout describes {described} bits, but the header says that a hop has {stated_bits}. To skip the rest, end it in `...`."
            );
            return self.add(Problem, "wrong_layout_length", text);
        }
        let mut fitting = trials.fitting();
        // The sender's other reports may have settled what these leave open.
        if let Some(known) = self.sender.quirks.dialect().filter(|known| fitting.contains(known)) {
            fitting = vec![known];
        }
        match fitting[..] {
            [dialect] if self.format.hop_layout.is_none() => {
                self.add(
                    Problem,
                    "wrong_dialect",
                    format!("Its stacks make sense as dialect {}, and as no other.", dialect.name()),
                );
                self.suggest("dialect", dialect.name());
            }
            [] if !trials.sample.is_empty() && (is_contradicted || 10 * unread >= self.sender.received) => {
                let hops = trials.sample.join("\n    ");
                let stopgap = if trials.favour_node_ids() {
                    format!("; \"{NODE_IDS_ONLY}\" gives paths and nothing else")
                } else {
                    String::new()
                };
                self.add(Problem, "private_layout", format!(
                    "Its layout looks wrong in every known dialect, so it is probably private. Describe the fields in \
                     hop_layout{stopgap}. One stack, source first:\n    {hops}"
                ));
                if self.format.hop_layout.is_none() && trials.favour_node_ids() {
                    self.suggest("hop_layout", NODE_IDS_ONLY);
                }
            }
            [] => {}
            _ => {
                let names: Vec<_> = fitting.iter().map(|dialect| dialect.name()).collect();
                self.add(
                    Problem,
                    "ambiguous_dialect",
                    format!(
                        "Its stacks make sense as dialect {}. Set the one that it runs, and no hop_layout.",
                        names.join(" or ")
                    ),
                );
            }
        }
    }

    fn check_paths(&mut self) {
        let sender = self.sender;
        sender.samples.lack().into_iter().for_each(|text| self.add(Note, "fields_never_filled", text));
        if sender.decoded == sender.samples.count {
            return;
        }
        let carries = |protocol| sender.headers.iter().any(|header| header.protocol == protocol);
        let is_ioam = carries(Protocol::Ioam);
        let severity = if sender.paths + sender.postcards == 0 { Problem } else { Warning };
        if sender.without_hops > 0 {
            let cause = match () {
                () if is_ioam => {
                    "No router filled the trace: each needs the trace's namespace (`ip ioam namespace add`) and ioam6_enabled on the incoming interface"
                }
                () if carries(Protocol::Int2Mx) => {
                    "INT-MX packets hold only instructions: each switch sends its hop in a report"
                }
                () => "No switch had added its hop where they were seen",
            };
            self.add(severity, "no_hops", format!("{} packets hold no hop. {cause}.", sender.without_hops));
        }
        if sender.with_unnamed_hops > 0 {
            let asks_for = |bit: u16| sender.headers.iter().any(|header| header.instructions & bit != 0);
            let cure = match () {
                () if !is_ioam => "Turn on the node ID instruction, and give each switch an ID",
                () if asks_for(0x8000) => "Set net.ipv6.ioam6_id on each router",
                () if asks_for(0x0080) => "Set net.ipv6.ioam6_id_wide on each router",
                () => "Set bit 0 or bit 8 of the trace type, which ask for the node's ID",
            };
            self.add(
                severity,
                "no_node_id",
                format!(
                    "{} have a hop without a node ID, and give no path. {cure}.",
                    sender.with_unnamed_hops
                ),
            );
        }
        if severity == Problem
            && sender.decoded == sender.received
            && sender.decoded > sender.without_hops + sender.with_unnamed_hops
        {
            self.add(
                Warning,
                "no_paths",
                "It sends only drop, queue or intermediate reports, which give no flows or paths.",
            );
        }
        if sender.with_holes > 0 {
            let cure = if is_ioam {
                "A router does not fill the trace, or the trace has too little room (probe --hops)"
            } else if carries(Protocol::Ifa) {
                "A router on the way does not take part in IFA, or the stack's maximum length or hop limit is too low"
            } else {
                "Raise the source's hop limit, or the links' MTU"
            };
            self.add(
                Warning,
                "holes",
                format!("{} paths lack hops, and have no flow latency. {cure}.", sender.with_holes),
            );
        }
        let has = |field| sender.field(field).filled > 0;
        let runs = |clock| sender.field(clock).nonzero > 0;
        let has_times = runs("ingress_ts") || runs("timestamp_fraction");
        let has_latency = sender.clocks.latencies > 0 || self.format.shared_clock && has_times;
        let empty = [
            (has_latency, "latencies"),
            (has("queue_occupancy"), "queues or congestion"),
            (has("tx_utilization"), "link utilisation"),
        ];
        let empty: Vec<_> =
            empty.into_iter().filter(|(is_there, _)| !is_there).map(|(_, what)| what).collect();
        if sender.hops > 0 && !empty.is_empty() {
            let hint = if has_times
                && !has_latency
                && sender.hops > sender.decoded
                && sender.clocks.could_be_shared()
            {
                " If the nodes' clocks are synchronised, shared_clock = true gives latencies from their timestamps."
            } else {
                ""
            };
            self.add(
                Note,
                "fields_never_filled",
                format!("Its fields give no {}, so those panels stay empty.{hint}", empty.join(", no ")),
            );
        }
    }

    fn check_clocks(&mut self) {
        let is_ifa = self.sender.headers.iter().any(|header| header.protocol == Protocol::Ifa);
        let (clocks, set) = (&self.sender.clocks, is_ifa.then_some(TimeUnit::Ns).or(self.format.time_unit));
        let is_bmv2_program = self.sender.quirks.has(Quirk::ReportLengthOfZero)
            && !clocks.has_unknown_pace()
            && clocks.latencies > 0;
        // No setting changes IFA's unit, so there is nothing to advise.
        let is_fixed = is_ifa && self.sender.headers.iter().all(|header| header.protocol == Protocol::Ifa);
        let (unit, reason) = match clocks.unit() {
            _ if is_fixed => (TimeUnit::Ns, ""),
            Some(unit) => (unit, "Against the times of arrival, its clocks count"),
            None if is_bmv2_program => (TimeUnit::Us, "It looks like a program for bmv2, which counts"),
            None => (set.unwrap_or_default(), ""),
        };
        // What the clocks show, hopscope learns by itself.
        let read_as = set.or(clocks.unit()).unwrap_or_default();
        if unit != read_as {
            self.add(
                Problem,
                "wrong_time_unit",
                format!(
                    "{reason} {}, but they are read as {}, so every latency is wrong.",
                    unit.name(),
                    read_as.name()
                ),
            );
            self.suggest("time_unit", unit.name());
        } else if clocks.has_unknown_pace() && !is_fixed {
            self.add(
                Warning,
                "unknown_time_unit",
                "Its timestamps keep pace with the times of arrival in neither ns, us nor ms, so ns is assumed unless time_unit is set. \
                Check clock_bits and the layout; a capture that was generated or retimed does this too.",
            );
        } else if clocks.latencies_out_of_range > 0 {
            self.add(
                Warning,
                "latency_out_of_range",
                format!(
                    "{} latencies are over 4.29 s, and are left out. Check time_unit.",
                    clocks.latencies_out_of_range
                ),
            );
        }

        for (clock, code, which) in
            [("ingress_ts", "no_ingress_time", "ingress"), ("egress_ts", "no_egress_time", "egress")]
        {
            let FieldUse { filled, nonzero } = self.sender.field(clock);
            // A clock that runs may show zero once.
            if filled - nonzero > 1 && self.sender.field("egress_ts").filled > 0 {
                let severity = if clocks.latencies < self.sender.hops { Warning } else { Note };
                let text = format!(
                    "{} of {filled} {which} timestamps are 0. They count as unknown, and give no latency.",
                    filled - nonzero
                );
                self.add(severity, code, text);
            }
        }

        let severity = if self.format.shared_clock { Problem } else { Note };
        let effect = if self.format.shared_clock {
            "shared_clock must not be set"
        } else {
            "No latency is worked out across clocks, so this does no harm"
        };
        let lead = |nanoseconds: i64| {
            format!(
                "{} {}",
                Span(nanoseconds.unsigned_abs()).rounded(),
                if nanoseconds < 0 { "behind" } else { "ahead of" }
            )
        };
        if let Some(((from, to), offset)) = clocks.worst_offset(unit) {
            self.add(
                severity,
                "clock_skew",
                format!(
                    "Clock skew: node {to} is {} node {from}, give or take whole wraps. {effect}.",
                    lead(offset)
                ),
            );
        }
        if let Some((node, ahead)) = clocks.worst_date() {
            self.add(
                severity.max(Warning),
                "clock_skew",
                format!("Clock skew: node {node} is {} the receiver. {effect}.", lead(ahead)),
            );
        }
        if let Some((node, ppm)) = clocks.worst_drift() {
            self.add(Warning, "clock_drift", format!("Clock skew: node {node} runs {ppm:+} ppm against the receiver, and its latencies are off by as much."));
        }
    }

    fn check_units(&mut self, detect: &DetectConfig) {
        let dialect = identify(self.sender).0;
        let has_queues = self.sender.field("queue_occupancy").filled > 0;
        let is_in_bytes = self.format.cell_size.is_some()
            || self.sender.samples.count > 0
            || self.sender.headers.iter().any(|it| it.protocol == Protocol::Ioam);
        let under_one_packet = detect.congestion_high.filter(|high| matches!(high, Depth::Exported(..=1500)));
        if let Some(high) = under_one_packet.filter(|_| has_queues && is_in_bytes) {
            self.add(Note, "thresholds", format!(
                "Its queues are in bytes, so at detect.congestion_high = {high} one waiting packet is congestion. Raise it, or leave it unset."
            ));
        } else if has_queues && dialect == Dialect::NoviFlow && !is_in_bytes {
            self.add(
                Note,
                "cell_size",
                "NoviFlow counts queues in cells of 80 bytes. cell_size = 80 turns them into bytes.",
            );
        }
        if self.sender.quirks.has(Quirk::EarlyFlags) {
            self.add(Note, "onos_sink_port", "ONOS takes the sink's hop from the mirrored copy, so the last egress port and queue of each path are those towards the collector.");
        }
    }

    fn check_drops(&mut self) {
        let Sender { sd_fabric_drops, drops_at_zero, unnamed_codes, .. } = self.sender;
        if self.format.drop_codes != DropCodes::Auto || self.format.dialect == Dialect::SdFabric {
            return;
        }
        if *sd_fabric_drops > 0 && *drops_at_zero > 0 && self.format.dialect == Dialect::Auto {
            self.add(Note, "sdfabric_drops", "SD-Fabric names port 0 and queue 0 for a drop at ingress. With its dialect set, they are always left out.");
            self.suggest("dialect", Dialect::SdFabric.name());
        } else if !unnamed_codes.is_empty() {
            let codes = Vec::from_iter(unnamed_codes.iter().take(8).map(u16::to_string)).join(", ");
            self.add(Note, "drop_codes", format!(
                "Its drop codes {codes} have no name, since vendors give them different meanings. If it runs SD-Fabric or switch.p4, set drop_codes."
            ));
        }
    }

    fn check_wide_numbers(&mut self) {
        let numbers = Vec::from_iter(&self.sender.wide_numbers.0);
        let describe = |&&(node, port, wide): &&(u32, Option<u16>, u64)| match port {
            Some(port) => format!("port {wide} of node {node} is {port}"),
            None => format!("node {wide} is {node}"),
        };
        if let Some(pair) = numbers.windows(2).find(|pair| (pair[0].0, pair[0].1) == (pair[1].0, pair[1].1)) {
            let text = format!(
                "Two of its wide numbers count as one: {} and {}.",
                describe(&pair[0]),
                describe(&pair[1])
            );
            self.add(Warning, "wide_numbers", text);
        } else if !numbers.is_empty() {
            let some = Vec::from_iter(numbers.iter().take(8).map(describe)).join(", ");
            self.add(Note, "wide_numbers", format!(
                "Events have 32 bits for a node and 16 for a port, so wider numbers get stand-ins: {some}. `hopscope decode` shows both."
            ));
        }
    }
}
