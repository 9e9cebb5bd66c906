//! Dates the losses that the ledger counts, and those that nobody could count.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hopscope_archive::Heartbeat;
use hopscope_journal::{Hole, Journal};
use hopscope_model::ledger::{Gap, GapLog, Ledger, Loss};
use hopscope_model::{ClockWatch, RetentionClock, Span, Timestamp};
use hopscope_net::PeerStatus;

pub const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A process that was held up counts what it missed only once it has read its backlog.
const COUNTED_AFTER_STALL: Duration = Duration::from_secs(5);
/// A reporter is expected once it has stayed for this many looks. A dead connection lasts for fewer, beside its successor.
const LOOKS_TO_SETTLE: usize = 8;
/// The search for holes reads the whole journal.
const SEARCH_DAMAGE_EVERY: Duration = Duration::from_secs(3600);

/// What a sender's account said at the last two looks.
const LONG_SILENCE: Span = Span::from_secs(3);
/// Up to this many missing reports are counted at once, and more within the time below.
const SHORT_GAP: u64 = 8;
const LONGEST_DOUBT: Span = Span::from_secs(62);

#[derive(Clone, Copy)]
struct SenderHistory {
    lost: u64,
    last_seen: [Timestamp; 2],
    /// From when to when it was last silent for long. A long gap in a sequence is counted up to a minute later.
    silence: Option<(Timestamp, Timestamp)>,
}

#[derive(Default)]
pub struct Gaps {
    pub log: GapLog,
    pub oldest_event: Option<Timestamp>,
    pub retention: RetentionClock,
    clock: ClockWatch,
    /// The last two, the earlier first. A loss may be counted a look after it happened.
    looks: Option<[Instant; 2]>,
    /// When this process or a peer was last known to run before it was held up, and when that was noticed.
    stall: Option<(Instant, Instant)>,
    senders: HashMap<Option<IpAddr>, SenderHistory>,
    /// The journal and the sinks lose events well after they begin to fail, and lose the oldest.
    failing_since: BTreeMap<String, Instant>,
    departures: [u64; 2],
    /// How many reporters were connected at each of the last looks, and the most that have ever stayed.
    reporters: VecDeque<u64>,
    expected_reporters: u64,
    /// When holes were last searched for, and the number of repairs then.
    damage_searched: Option<(Instant, u64)>,
}

impl Gaps {
    /// Before anything is added to the journal.
    pub fn resume(log: GapLog, last_run: Option<Heartbeat>, journal: &Journal) -> Self {
        let mut gaps =
            Self { log, oldest_event: last_run.and_then(|run| run.oldest_event), ..Self::default() };
        let newest = journal.reader().newest();
        let Some(alive) = last_run.map(|run| run.alive).or(newest) else { return gaps };
        let (now, _) = gaps.clock.read();
        gaps.add(alive, now, "collector", "down", None);
        // SQLite drops the damaged end of its log without a word.
        if let lost @ 1.. = last_run.map_or(0, |run| run.journal_end).saturating_sub(journal.end()) {
            journal.report_damage(format!(
                "the journal lacks the last {lost} events of the run before: it was damaged or removed, or the power failed"
            ));
            gaps.add(newest.or(gaps.oldest_event).unwrap_or(alive), alive, "journal", "damaged", Some(lost));
        }
        gaps
    }

    pub fn add(&mut self, start: Timestamp, end: Timestamp, stage: &str, cause: &str, count: Option<u64>) {
        self.log.add(Gap { start: start.min(end), end, stage: stage.into(), cause: cause.into(), count });
    }

    /// Dates the `losses` since the last look, and returns the time. `peers` must be read after `ledger`.
    pub fn look(
        &mut self,
        ledger: &Ledger,
        losses: Vec<Loss>,
        peers: Option<PeerStatus>,
        journal: &Journal,
    ) -> Timestamp {
        let ((now, step), instant) = (self.clock.read(), Instant::now());
        let time_of = |moment: Instant| now - Span((instant - moment).as_nanos() as u64);
        let [earlier, last] = self.looks.unwrap_or([instant; 2]);
        let is_first = self.looks.replace([last, instant]).is_none();
        if let Some(step) = step {
            tracing::warn!("the clock was stepped from {} to {}", step.from, step.to);
            self.senders.clear();
            self.add(time_of(last), now, "collector", "clock_step", None);
        }
        self.note_stall((instant - last > 2 * LOOK_EVERY).then_some(last));
        self.note_stall(peers.as_ref().and_then(|peers| peers.silent_since));
        let since = self.stall.map_or(earlier, |(began, _)| began.min(earlier));

        let silent_since = self.follow_senders(ledger);
        let was_oldest = std::mem::replace(&mut self.oldest_event, journal.reader().oldest());
        // The first look only learns where the counts stand.
        // The index itself dates the events that it missed, which concern no sink.
        let is_dated = |loss: &Loss| loss.stage == "index" && loss.cause == "events_missed";
        for Loss { stage, cause, count } in losses.into_iter().filter(|loss| !is_first && !is_dated(loss)) {
            let began = time_of(self.failing_since.get(&stage).map_or(since, |failing| since.min(*failing)));
            let no_later_than = |earlier: Option<Timestamp>| earlier.map_or(began, |it| it.min(began));
            // A sink loses events that may be long past.
            let (start, end) = match (cause, was_oldest) {
                ("events_missed", Some(was)) if was_oldest != self.oldest_event => {
                    (was, self.oldest_event.unwrap_or(now))
                }
                ("events_missed", _) => (no_later_than(was_oldest), now),
                ("events_refused", _) => {
                    (no_later_than(ledger.sinks.get(&stage).and_then(|it| it.refused_since)), now)
                }
                ("reports_lost_upstream", _) => (no_later_than(silent_since), now),
                _ => (began, now),
            };
            self.add(start, end, &stage, cause, Some(count));
        }

        let failing_sinks = ledger.sinks.iter().filter(|(_, sink)| sink.error.is_some());
        let failing = failing_sinks.map(|(name, _)| name.clone());
        self.failing_since = (failing.chain(journal.error().map(|_| "journal".into())))
            .map(|stage| {
                let began = self.failing_since.get(&stage).copied().unwrap_or(last);
                (stage, began)
            })
            .collect();

        if let Some(peers) = peers.filter(|_| !is_first) {
            // A switch that reports for itself never connects, so only a reporter that has left is missed.
            let expected = self.expect_reporters(peers.connected[0]).max(peers.departures[0].min(1));
            let is_absent = [peers.connected[0] < expected, peers.connected[1] == 0];
            for (role, stage) in ["reporter", "translator"].into_iter().enumerate() {
                let has_left = peers.departures[role] > self.departures[role];
                if is_absent[role] || has_left {
                    let began = peers.silent_since.filter(|_| has_left).map_or(last, |heard| heard.min(last));
                    self.add(time_of(began), now, stage, "disconnected", None);
                }
            }
            self.departures = peers.departures;
        }
        self.search_damage(ledger, journal, was_oldest);
        now
    }

    /// How many should be connected. One reporter does not stand in for another, since each has its own switches.
    fn expect_reporters(&mut self, connected: u64) -> u64 {
        self.reporters.push_front(connected);
        self.reporters.resize(LOOKS_TO_SETTLE, 0);
        let stayed = self.reporters.iter().copied().min().unwrap_or(0);
        self.expected_reporters = self.expected_reporters.max(stayed);
        self.expected_reporters
    }

    fn note_stall(&mut self, began: Option<Instant>) {
        self.stall.take_if(|(_, noticed)| noticed.elapsed() > COUNTED_AFTER_STALL);
        if let Some(began) = began {
            self.stall = Some((self.stall.map_or(began, |(earlier, _)| earlier.min(began)), Instant::now()));
        }
    }

    /// Reports that are missing from a sequence were lost while their sender was not heard. Returns since when.
    fn follow_senders(&mut self, ledger: &Ledger) -> Option<Timestamp> {
        let (known, mut silences) = (std::mem::take(&mut self.senders), Vec::new());
        for sender in &ledger.senders {
            let (lost, history) = (sender.reports_lost_upstream, known.get(&sender.address));
            let [earlier, last] = history.map_or([sender.last_seen; 2], |history| history.last_seen);
            let is_recent = |(_, end): &(Timestamp, Timestamp)| sender.last_seen.since(*end) <= LONGEST_DOUBT;
            let new_silence =
                (sender.last_seen.since(last) >= LONG_SILENCE).then_some((earlier, sender.last_seen));
            let mut silence = new_silence.or(history.and_then(|history| history.silence).filter(is_recent));
            if let Some(history) = history.filter(|history| lost > history.lost) {
                let during = silence.take_if(|_| lost - history.lost > SHORT_GAP);
                silences.push(during.map_or(earlier, |(start, _)| start));
            }
            let last_seen = [last, sender.last_seen];
            self.senders.insert(sender.address, SenderHistory { lost, last_seen, silence });
        }
        silences.into_iter().min()
    }

    /// Adds a gap for each stretch of events that a damaged or repaired journal lacks.
    fn search_damage(&mut self, ledger: &Ledger, journal: &Journal, was_oldest: Option<Timestamp>) {
        let repairs = ledger.journal.as_ref().map_or(0, |journal| journal.repairs);
        let is_due = (self.damage_searched)
            .is_none_or(|(searched, before)| repairs > before || searched.elapsed() > SEARCH_DAMAGE_EVERY);
        if !is_due || journal.damage().is_none() {
            return;
        }
        self.damage_searched = Some((Instant::now(), repairs));
        let holes =
            journal.reader().holes().inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default();
        let mut found: Vec<_> = (holes.iter())
            .map(|&Hole { count, since, until }| (since.or(was_oldest).unwrap_or(until), until, Some(count)))
            .collect();
        // A repair that could not read where the journal began leaves no hole there.
        if repairs > 0 && holes.first().is_none_or(|hole| hole.since.is_some()) {
            let lost_head = was_oldest.zip(self.oldest_event).filter(|(was, is)| was < is);
            found.splice(..0, lost_head.map(|(was, is)| (was, is, None)));
        }
        let known: Vec<_> = self.log.0.iter().filter(|gap| gap.cause == "damaged").cloned().collect();
        for (since, until, count) in found {
            let (start, end) = (since.min(until), since.max(until));
            if !known.iter().any(|gap| gap.start <= start && end <= gap.end) {
                self.add(start, end, "journal", "damaged", count);
            }
        }
    }
}
