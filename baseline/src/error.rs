//! Why XDP cannot be used.

#[derive(Debug, thiserror::Error)]
pub enum XdpError {
    #[error(
        "XDP needs root, or the capabilities CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON, and this process lacks {0}"
    )]
    Unprivileged(String),
    #[error("there is no network interface named `{0}`")]
    NoInterface(String),
    #[error("{0} already has an XDP program; `ip link show {0}` names it")]
    InterfaceTaken(String),
    #[error("the driver of {0} has no XDP, and behind it AF_XDP would lose reports; use the socket")]
    NoDriverSupport(String),
    #[error("cannot {action}: {cause}")]
    Kernel { action: String, cause: String },
}

pub(crate) trait Attempt<T> {
    /// `action` completes "cannot".
    fn to(self, action: &str) -> Result<T, XdpError>;
}

impl<T, E: std::fmt::Display> Attempt<T> for Result<T, E> {
    fn to(self, action: &str) -> Result<T, XdpError> {
        self.map_err(|cause| XdpError::Kernel { action: action.to_owned(), cause: format!("{cause:#}") })
    }
}
