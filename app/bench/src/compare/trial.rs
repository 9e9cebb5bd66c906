//! One run of some traffic through both sides. They take turns on each batch, so that whatever else slows the
//! machine slows both.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_baseline::{Frames, Replay};
use hopscope_model::Timestamp;
use hopscope_model::ledger::total;
use hopscope_reporter::{DEFAULT_REPORT_PORT, ReporterConfig};
use hopscope_wire::ReportBatch;

use super::agreement::Agreement;
use super::delay::{self, Delay, Paced};
use super::figures::Figures;
use super::sides::{Cost, Playable, Side, received, time_thread};
use super::traffic::Traffic;
use super::yardstick;
use hopscope_runtime::Pipeline;
use hopscope_runtime::StopSignal;
use hopscope_runtime::meter::{Account, Meter, thread_time};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

/// `md5sum` costs more than both sides together, and the same for every batch.
const BATCHES_PER_MD5SUM: u64 = 4;
const MOST_FLOWS: u64 = 1 << 25;
const LOG_EVERY: Duration = Duration::from_secs(10);

/// Of the measured batches.
#[derive(Default)]
struct Totals {
    batches: u64,
    datagrams: u64,
    values: u64,
    xdp_harness: Duration,
    pipeline_harness: Duration,
    md5sum: Duration,
    md5sum_datagrams: u64,
}

pub struct Trial {
    xdp: Side<Replay>,
    pipeline: Side<Pipeline>,
    reporter: ReporterConfig,
    full_scan: bool,
    recorder: bool,
    frames: Frames,
    /// The same reports, and what it took to put them there. The last batch's are kept until the next, so that the
    /// recorder frees none in the pipeline's turn, where `run` would use them again.
    received: (Vec<Arc<ReportBatch>>, Duration),
    agreement: Agreement,
    played: u64,
    next_log: Instant,
}

impl Trial {
    pub fn new(config: &Config, traffic: &Traffic) -> Result<Self> {
        let mut for_xdp = Config { recorder: Default::default(), ..config.clone() };
        for_xdp.reporter.listen = (Ipv6Addr::UNSPECIFIED, DEFAULT_REPORT_PORT).into();
        // The kernel's table cannot grow as the pipeline's do, and is slower when it is mostly empty.
        if let Some(flows) = traffic.most_flows {
            for_xdp.baseline.max_flows = (2 * flows).min(MOST_FLOWS) as u32;
        }
        Ok(Self {
            xdp: Side::new(&for_xdp)?,
            pipeline: Side::new(config)?,
            reporter: config.reporter.clone(),
            full_scan: config.collector.full_scan,
            recorder: config.recorder.enabled == Some(true),
            frames: Frames::default(),
            received: Default::default(),
            agreement: Agreement::default(),
            played: 0,
            next_log: Instant::now() + LOG_EVERY,
        })
    }

    pub fn measure(&mut self, traffic: &mut Traffic, stop: &StopSignal) -> Result<Figures> {
        while self.played < traffic.warm_up
            && traffic.fill(&mut self.frames, traffic.warm_up - self.played)?
        {
            self.play_batch(stop)?;
        }
        self.finish()?;
        (self.xdp.cost, self.xdp.runtime.engine.polling) = Default::default();
        (self.pipeline.cost, self.pipeline.runtime.engine.meter) = (Cost::default(), Some(Meter::default()));
        let before = self.pipeline.runtime.engine.ledger();

        let mut totals = Totals::default();
        while totals.datagrams < traffic.reports
            && traffic.fill(&mut self.frames, traffic.reports - totals.datagrams)?
        {
            self.play_batch(stop)?;
            self.weigh_batch(&mut totals)?;
        }
        if totals.datagrams == 0 {
            return Err(invalid_input(format!("{} holds no reports to compare", traffic.name)));
        }
        // Winding up is no part of a steady state, but it is of a capture.
        let costs = (
            self.xdp.cost,
            self.xdp.runtime.engine.polling,
            self.pipeline.cost,
            self.pipeline.runtime.engine.meter,
        );
        self.finish()?;
        if traffic.warm_up > 0 {
            (
                self.xdp.cost,
                self.xdp.runtime.engine.polling,
                self.pipeline.cost,
                self.pipeline.runtime.engine.meter,
            ) = costs;
        }
        self.agreement.settle();
        let before = before.statement();
        self.figures(traffic, &totals, before.reports_received, before.events)
    }

    /// Of the XDP collector, then of the pipeline. A capture's last reports are played again for this.
    pub fn measure_delays(&mut self, traffic: &mut Traffic) -> Result<(Option<Delay>, Option<Delay>)> {
        traffic.fill(&mut self.frames, delay::REPORTS)?;
        let paced = Paced::new(&self.frames, self.now());
        Ok((paced.measure(&mut self.xdp)?, paced.measure(&mut self.pipeline)?))
    }

    fn now(&self) -> Timestamp {
        self.pipeline.runtime.engine.now()
    }

    fn play_batch(&mut self, stop: &StopSignal) -> Result<()> {
        stop.check()?;
        self.xdp.take_turn(|xdp| Playable::play(xdp, &self.frames))?;
        let began = thread_time();
        let (batches, cost) = (received(&self.frames), thread_time() - began);
        self.pipeline.take_turn(|pipeline| {
            batches.iter().for_each(|batch| pipeline.receive_batch(batch));
            Ok(())
        })?;
        self.received = (batches, cost);
        self.played += self.frames.len() as u64;
        if Instant::now() >= self.next_log {
            self.next_log = Instant::now() + LOG_EVERY;
            tracing::info!("{} reports so far", self.played);
        }
        self.compare_events()
    }

    fn weigh_batch(&mut self, totals: &mut Totals) -> Result<()> {
        let frames = &self.frames;
        totals.xdp_harness += time_thread(|| Ok(self.xdp.runtime.engine.play_harness_alone(frames)?))?;
        totals.pipeline_harness += self.received.1;
        if totals.batches.is_multiple_of(BATCHES_PER_MD5SUM) {
            totals.md5sum += yardstick::md5sum(frames.bytes())?;
            totals.md5sum_datagrams += frames.len() as u64;
        }
        totals.values += yardstick::values_in(frames, &self.reporter);
        totals.datagrams += frames.len() as u64;
        totals.batches += 1;
        Ok(())
    }

    /// Brings out every event that is due by the time of the last report.
    fn finish(&mut self) -> Result<()> {
        let now = self.now();
        self.xdp.take_turn(|xdp| Playable::advance(xdp, now))?;
        self.pipeline.take_turn(|pipeline| {
            pipeline.finish();
            Ok(())
        })?;
        self.compare_events()
    }

    fn compare_events(&mut self) -> Result<()> {
        loop {
            let (from_xdp, from_pipeline) = (self.xdp.read_events()?, self.pipeline.read_events()?);
            if from_xdp.is_empty() && from_pipeline.is_empty() {
                return Ok(());
            }
            self.agreement.note(&from_xdp, &from_pipeline);
        }
    }

    fn figures(
        &mut self,
        traffic: &Traffic,
        totals: &Totals,
        reports_before: u64,
        events_before: u64,
    ) -> Result<Figures> {
        let (xdp, ledger) =
            (self.xdp.runtime.engine.collector.ledger()?, self.pipeline.runtime.engine.ledger());
        let (statement, meter) = (ledger.statement(), self.pipeline.runtime.engine.meter.unwrap_or_default());
        let reports = statement.reports_received - reports_before;
        let rounded = |value: f64, places: i32| (value * 10_f64.powi(places)).round() / 10_f64.powi(places);
        let per_report = |cost: Duration| rounded(cost.as_nanos() as f64 / reports as f64, 1);

        let (polling, pipeline) = (self.xdp.runtime.engine.polling, self.pipeline.cost);
        let xdp_kernel = self.xdp.cost.this_thread.saturating_sub(polling + totals.xdp_harness);
        let xdp_user = polling + self.xdp.cost.journal;
        // Of the two readings around each timed span, one falls inside it.
        let reading = Account::cost_of_a_reading();
        let [responder, drain] = [meter.responder, meter.collector]
            .map(|account| account.time.saturating_sub(reading * account.spans));
        let stopwatch = 2 * reading * (meter.responder.spans + meter.collector.spans);
        let (whole, collector) =
            (pipeline.this_thread.saturating_sub(stopwatch) + pipeline.journal, drain + pipeline.journal);
        let md5sum = totals.md5sum.mul_f64(totals.datagrams as f64 / totals.md5sum_datagrams as f64);
        let against_md5sum = |cost: Duration| rounded(cost.div_duration_f64(md5sum), 4);
        let xdp_kernel_memory_bytes = self.xdp.runtime.engine.collector.kernel_memory();
        Ok(Figures {
            traffic: traffic.name.clone(),
            reports,
            warm_up_reports: reports_before,
            live_flows: ledger.collector.as_ref().map_or(0, |collector| collector.flows),
            xdp_ns_per_report: per_report(xdp_kernel + xdp_user),
            xdp_kernel_ns_per_report: per_report(xdp_kernel),
            xdp_user_ns_per_report: per_report(xdp_user),
            xdp_harness_ns_per_report: per_report(totals.xdp_harness),
            pipeline_ns_per_report: per_report(whole),
            collector_ns_per_report: per_report(collector),
            journal_ns_per_report: per_report(pipeline.journal),
            responder_ns_per_report: per_report(responder),
            pipeline_stopwatch_ns_per_report: per_report(stopwatch),
            full_scan: self.full_scan,
            recorder: self.recorder,
            pipeline_harness_ns_per_report: per_report(totals.pipeline_harness),
            md5sum_ns_per_report: per_report(md5sum),
            xdp_against_md5sum: against_md5sum(xdp_kernel + xdp_user),
            pipeline_against_md5sum: against_md5sum(whole),
            collector_against_md5sum: against_md5sum(collector),
            xdp_memory_bytes: xdp_kernel_memory_bytes + self.xdp.memory.max(0) as u64,
            xdp_kernel_memory_bytes,
            pipeline_memory_bytes: self.pipeline.memory.max(0) as u64
                + self.pipeline.runtime.engine.reporter.taps.recorded_bytes(),
            xdp_delay_ms: None,
            pipeline_delay_ms: None,
            values_reported: totals.values,
            values_stored: statement.events - events_before,
            xdp_rejected: xdp.rejected,
            pipeline_rejected: ledger
                .reporter
                .as_ref()
                .map(|stage| stage.rejected.clone())
                .unwrap_or_default(),
            xdp_events_lost: xdp.events_lost,
            xdp_flows_untracked: xdp.flows_untracked,
            xdp_events: self.xdp.events_read(),
            pipeline_events: self.pipeline.events_read(),
            events_differing: total(&self.agreement.only_xdp) + total(&self.agreement.only_pipeline),
            events_only_xdp: self.agreement.only_xdp.clone(),
            events_only_pipeline: self.agreement.only_pipeline.clone(),
        })
    }
}
