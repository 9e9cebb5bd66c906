//! Drop codes are each device's own, and nothing in a report names its table.

mod vendors;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whose names a sender's drop codes have. The number of each crosses the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DropCodes {
    /// Only the codes on which the known tables agree, unless a report gives its table away.
    #[default]
    Auto = 0,
    /// SD-Fabric's fabric-tna.
    #[serde(alias = "sd-fabric")]
    SdFabric = 1,
    /// Intel's switch.p4 for Tofino.
    Tofino = 2,
    /// The older switch.p4 of P4.org.
    P4lang = 3,
    /// No code has a name.
    Numbers = 4,
    /// These three follow from the format, and are no setting.
    #[serde(skip)]
    Sflow = 16,
    #[serde(skip)]
    BroadcomIngress = 17,
    #[serde(skip)]
    BroadcomMmu = 18,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DropCause {
    pub codes: DropCodes,
    pub code: u16,
}

impl DropCause {
    pub const UNKNOWN: Self = Self { codes: DropCodes::Auto, code: NO_CODE };

    pub fn name(self) -> String {
        let number = || format!("code_{}", self.code);
        match (self.codes, u8::try_from(self.code)) {
            (codes, Ok(code)) => name(codes, code),
            (DropCodes::Sflow, _) => vendors::sflow(self.code).map_or_else(number, str::to_owned),
            _ => number(),
        }
    }
}

/// Stands for a code that was not reported.
pub const NO_CODE: u16 = 255;

/// Whether a drop of this name is for want of room in a queue.
pub fn is_overflow(name: &str) -> bool {
    name.starts_with("mmu_code_")
        || matches!(
            name,
            "traffic_manager" | "wred" | "no_buffer_space" | "red" | "unknown_buffer" | "egress_congestion"
        )
}

impl DropCodes {
    /// A table of a later release gives numbers.
    pub fn from_byte(byte: u8) -> Self {
        let known = [
            Self::Auto,
            Self::SdFabric,
            Self::Tofino,
            Self::P4lang,
            Self::Sflow,
            Self::BroadcomIngress,
            Self::BroadcomMmu,
        ];
        known.into_iter().find(|codes| *codes as u8 == byte).unwrap_or(Self::Numbers)
    }
}

pub fn name(codes: DropCodes, code: u8) -> String {
    let name = match codes {
        _ if code == u8::MAX => Some("unknown"),
        DropCodes::Sflow => vendors::sflow(code.into()),
        _ if code == 0 => Some("unknown"),
        DropCodes::BroadcomIngress => vendors::broadcom_ingress(code),
        DropCodes::BroadcomMmu => return vendors::broadcom_mmu(code),
        DropCodes::Auto => agreed(code),
        DropCodes::SdFabric => sd_fabric(code).or(agreed(code)),
        DropCodes::Tofino => tofino(code).or(agreed(code)),
        DropCodes::P4lang => p4lang(code),
        DropCodes::Numbers => None,
    };
    name.map_or_else(|| format!("code_{code}"), str::to_owned)
}

/// SD-Fabric took these from Intel's program, and the older one gives them no other meaning.
fn agreed(code: u8) -> Option<&'static str> {
    Some(match code {
        26 => "ttl_expired",
        55 => "port_vlan_miss",
        71 => "traffic_manager",
        80 => "acl_deny",
        89 => "bridging_miss",
        _ => return None,
    })
}

/// The codes that have this meaning in SD-Fabric alone.
pub fn sd_fabric(code: u8) -> Option<&'static str> {
    Some(match code {
        29 => "no_route",
        128 => "next_id_miss",
        129 => "mpls_miss",
        130 => "egress_next_miss",
        131 => "mpls_ttl_expired",
        132 => "upf_downlink_session_miss",
        133 => "upf_downlink_session_drop",
        134 => "upf_uplink_session_miss",
        135 => "upf_uplink_session_drop",
        136 => "upf_session_buffer_drop",
        137 => "upf_downlink_termination_miss",
        138 => "upf_downlink_termination_drop",
        139 => "upf_uplink_termination_miss",
        140 => "upf_uplink_termination_drop",
        150 => "upf_uplink_recirculation_deny",
        160 => "ingress_meter",
        170 => "ipv4_drop_route",
        171 => "ipv6_drop_route",
        _ => return None,
    })
}

fn tofino(code: u8) -> Option<&'static str> {
    Some(match code {
        10..=19 => "bad_ethernet_header",
        25 | 27..=35 | 40 | 42..=50 => "bad_ip_header",
        41 => "ttl_expired",
        51 | 52 => "no_route",
        53 => "blackhole_route",
        56 | 57 | 110 => "stp_blocked",
        60 => "link_down",
        70 => "mtu_exceeded",
        72 | 87 | 88 => "storm_control",
        73 => "wred",
        75 | 76 => "ingress_meter",
        77 | 78 => "egress_meter",
        81 | 92 | 115 => "acl_deny",
        82 => "urpf_failed",
        90 | 91 => "bridging_miss",
        101 => "pfc_watchdog_ingress",
        102 => "pfc_watchdog_egress",
        _ => return None,
    })
}

fn p4lang(code: u8) -> Option<&'static str> {
    Some(match code {
        10..=16 => "bad_ethernet_header",
        26 | 31 => "ttl_expired",
        25..=33 => "bad_ip_header",
        40 => "port_vlan_miss",
        41 | 42 => "stp_blocked",
        50 => "mtu_exceeded",
        51 => "traffic_manager",
        60 | 61 => "acl_deny",
        62 => "urpf_failed",
        _ => return None,
    })
}
