//! The flags of the filters, derived from [`FILTERS`].

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use hopscope_model::{FILTERS, Filter, FilterKind, Filters, Listing, MAX_QP, Timestamp, When};
use hopscope_query::Cluster;
use hopscope_settings::{Config, invalid_input};

pub const HEADING: &str = "Filters";

pub fn flags(listing: Listing) -> impl Iterator<Item = Arg> {
    listing.filters().map(|filter| {
        let flag = Arg::new(filter.name).long(&*filter.flag().leak()).value_name(filter.value_name);
        let flag = flag.help(filter.help).help_heading(HEADING);
        let check = |text: &str| (filter.set)(&mut Filters::default(), text);
        match filter.kind {
            _ if filter.takes_name() => flag,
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
    /// Names are looked up in the settings' inventory, and with `asks_appliance` then in the appliance's.
    /// It leaves out the times, whose day may depend on what is asked.
    pub fn parse(&self, config: &Config, asks_appliance: bool) -> Result<Filters> {
        let is_name = |(filter, text): &(&Filter, String)| {
            filter.takes_name() && (filter.set)(&mut Filters::default(), text).is_err()
        };
        let mut inventory = std::sync::Arc::<hopscope_inventory::Inventory>::default();
        if self.0.iter().any(is_name) {
            inventory = config.inventory()?.current();
            if asks_appliance {
                match Cluster::new(config)?.inventory(&inventory, "nodes,ports,prefixes") {
                    Ok(joined) => inventory = joined,
                    Err(error) => tracing::warn!("the appliance's names are not known: {error:#}"),
                }
            }
        }
        let mut filters = Filters::default();
        for (filter, text) in self.0.iter().filter(|(filter, _)| filter.kind != FilterKind::Time) {
            (inventory.set_filter(&mut filters, filter, text))
                .map_err(|cause| invalid_input(format!("--{}: {cause}", filter.flag())))?;
        }
        Ok(filters)
    }

    /// Adds the times, and logs how those that people type were read. `now` is asked at most once.
    pub fn with_times(
        &self,
        mut filters: Filters,
        mut now: impl FnMut() -> Result<Timestamp>,
    ) -> Result<Filters> {
        let given =
            |name: &str| self.0.iter().find(|(filter, _)| filter.name == name).map(|(_, text)| &**text);
        let mut asked = None;
        let outcome = filters.read_times(given, || {
            asked.get_or_insert_with(&mut now).as_ref().copied().map_err(|error| format!("{error:#}"))
        });
        let asked = asked.transpose()?;
        if outcome.map_err(|(name, cause)| invalid_input(format!("--{name}: {cause}")))? {
            let mut typed = filters.clone();
            for when in [&mut typed.since, &mut typed.until, &mut typed.at] {
                when.take_if(|when| matches!(when, When::Ago(_)) && asked.is_none());
            }
            tracing::info!("{}", typed.period(asked.unwrap_or_default()).text);
        }
        // An appliance gets exact times, and need not know the zone.
        Ok(Filters { tz: None, ..filters })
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
