//! Loading an embedded BPF object, and reaching its programs and maps by name.

use std::os::fd::AsFd;

use libbpf_rs::{
    ErrorKind, Link, Map, MapCore, Object, ObjectBuilder, PrintLevel, ProgramInput, ProgramMut, Xdp,
    XdpFlags, set_print,
};

use crate::error::{Attempt, XdpError};

const CAP_SYS_ADMIN: u32 = 21;
/// Without CAP_PERFMON the verifier refuses a packet offset that is not a constant.
const CAPABILITIES: [(&str, u32); 3] = [("CAP_BPF", 39), ("CAP_NET_ADMIN", 12), ("CAP_PERFMON", 38)];

pub struct Loaded(Object);

impl Loaded {
    /// `settings` become constants, so the verifier removes the code that they leave unused.
    /// `sizes` are those of the maps that the C leaves open.
    pub fn new(image: &[u8], settings: &[u8], sizes: &[(&str, u32)]) -> Result<Self, XdpError> {
        Self::with_flags(image, settings, sizes, 0)
    }

    /// The same, with `BPF_F_` flags for its programs.
    pub fn with_flags(
        image: &[u8],
        settings: &[u8],
        sizes: &[(&str, u32)],
        flags: u32,
    ) -> Result<Self, XdpError> {
        check_capabilities()?;
        set_print(Some((PrintLevel::Warn, |_, message| tracing::debug!("{}", message.trim_end()))));
        let mut object = ObjectBuilder::default().open_memory(image).to("read the XDP program")?;
        for mut map in object.maps_mut() {
            if map.name() == ".rodata.settings" {
                map.set_initial_value(settings).to("give the XDP program its settings")?;
            } else if let Some((name, size)) = sizes.iter().find(|(name, _)| map.name() == *name) {
                map.set_max_entries(*size).to(&format!("size the map `{name}`"))?;
            }
        }
        object.progs_mut().filter(|_| flags != 0).for_each(|mut program| program.set_flags(flags));
        object.load().map(Self).to("load the XDP program (--verbose gives the kernel's reasons)")
    }

    pub fn map(&self, name: &str) -> Map<'_> {
        self.0.maps().find(|map| map.name() == name).expect("the embedded object has this map")
    }

    fn program(&self, name: &str) -> ProgramMut<'_> {
        self.0
            .progs_mut()
            .find(|program| program.name() == name)
            .expect("the embedded object has this program")
    }

    /// In the driver if it can, and otherwise behind it. The kernel detaches the program when the link is
    /// dropped or the process ends, however it ends.
    pub fn attach(&self, program: &str, interface: &str) -> Result<Link, XdpError> {
        match self.program(program).attach_xdp(interface_index(interface)? as i32) {
            Err(error) if is_taken(&error) => Err(XdpError::InterfaceTaken(interface.to_owned())),
            outcome => outcome
                .to(&format!("attach the XDP program to {interface}, whose MTU may be too large for it")),
        }
    }

    /// Whether the kernel runs it behind the driver, where a train of offloaded datagrams looks like one.
    pub fn is_behind_driver(&self, program: &str, interface: &str) -> Result<bool, XdpError> {
        let state =
            Xdp::new(self.program(program).as_fd()).query(interface_index(interface)? as i32, XdpFlags::NONE);
        Ok(u32::from(state.to(&format!("ask how {interface} runs XDP"))?.attach_mode)
            == libbpf_sys::XDP_ATTACHED_SKB)
    }

    /// Runs a program once on `packet`, and returns its verdict. `result` gets the packet as it is then.
    pub fn run(&self, program: &str, packet: &[u8], result: Option<&mut [u8]>) -> Result<u32, XdpError> {
        let input = ProgramInput { data_in: Some(packet), data_out: result, ..ProgramInput::default() };
        Ok(self.program(program).test_run(input).to("run the XDP program")?.return_value)
    }

    /// What the kernel charges for the maps, in bytes.
    pub fn memory(&self, is_counted: impl Fn(&Map<'_>) -> bool) -> u64 {
        self.0.maps().filter(is_counted).filter_map(|map| map.query_fdinfo().ok()?.memlock).sum()
    }
}

fn is_taken(error: &libbpf_rs::Error) -> bool {
    let busy = std::io::Error::from(nix::errno::Errno::EBUSY).to_string();
    error.kind() == ErrorKind::AlreadyExists || format!("{error:#}").contains(&busy)
}

/// Whether the interface exists, and this process may attach to it.
pub fn check_interface(name: &str) -> Result<(), XdpError> {
    interface_index(name).and_then(|_| check_capabilities())
}

pub fn interface_index(name: &str) -> Result<u32, XdpError> {
    nix::net::if_::if_nametoindex(name).map_err(|_| XdpError::NoInterface(name.to_owned()))
}

/// The kernel's own refusal would not say which is missing.
fn check_capabilities() -> Result<(), XdpError> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = effective.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(u64::MAX);
    let lacking: Vec<_> = CAPABILITIES
        .into_iter()
        .filter(|(_, bit)| held & (1 << bit | 1 << CAP_SYS_ADMIN) == 0)
        .map(|(name, _)| name)
        .collect();
    if lacking.is_empty() { Ok(()) } else { Err(XdpError::Unprivileged(lacking.join(", "))) }
}
