//! How the sinks prove who they are, and whom they trust.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use ureq::tls::{Certificate, PemItem, TlsConfig, parse_pem};

const MAX_CA_FILE_LEN: u64 = 16 << 20;

/// A PEM file of certificate authorities, read when the settings are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "PathBuf", into = "PathBuf")]
pub struct CaFile {
    pub(crate) path: PathBuf,
    certificates: Vec<Vec<u8>>,
}

impl CaFile {
    /// Trusts the file, or without one Mozilla's list.
    pub(crate) fn tls(file: Option<&Self>) -> TlsConfig {
        let Some(file) = file else { return TlsConfig::default() };
        let roots = file.certificates.iter().map(|der| Certificate::from_der(der).to_owned());
        TlsConfig::builder().root_certs(roots.into()).build()
    }
}

impl TryFrom<PathBuf> for CaFile {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let fault = |cause: &dyn std::fmt::Display| format!("cannot use {}: {cause}", path.display());
        let metadata = path.metadata().map_err(|error| fault(&error))?;
        if !metadata.is_file() || metadata.len() > MAX_CA_FILE_LEN {
            return Err(fault(&format!("it must be a file of {} MiB at most", MAX_CA_FILE_LEN >> 20)));
        }
        let pem = std::fs::read(&path).map_err(|error| fault(&error))?;
        let mut certificates = Vec::new();
        for item in parse_pem(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem)) {
            // The parser's error quotes bytes, and the file may be a private key.
            if let PemItem::Certificate(certificate) = item.map_err(|_| fault(&"its PEM is damaged"))? {
                certificates.push(certificate.der().to_vec());
            }
        }
        if certificates.is_empty() {
            return Err(fault(&"it holds no PEM certificate"));
        }
        Ok(Self { path, certificates })
    }
}

impl From<CaFile> for PathBuf {
    fn from(file: CaFile) -> Self {
        file.path
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    #[serde(rename = "plain")]
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

impl SaslMechanism {
    /// As Kafka names it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}
