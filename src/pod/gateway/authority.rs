//! The certificate authority of one tunnel. Its key is made here, and never leaves this process's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;

/// A sandbox may be on a node whose clock is off.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    expiry: SystemTime,
    /// There is one for each host that the operator has named, and that was asked for.
    servers: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new(lifetime: Duration) -> Result<Self> {
        let expiry = SystemTime::now() + lifetime + CLOCK_SKEW;
        let mut parameters = parameters("bh gateway authority", Vec::new(), expiry)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?;
        Ok(Self { issuer, expiry, servers: Mutex::default() })
    }

    /// The certificate that programs must trust, in PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// What the gateway needs in order to answer as `host`.
    pub fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let mut servers = self.servers.lock().expect("nothing panics while it holds the certificates");
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        let mut parameters = parameters("bh gateway", vec![host.to_owned()], self.expiry)?;
        // Python's strict checks ask for both of these.
        parameters.use_authority_key_identifier_extension = true;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![parameters.signed_by(&key, &self.issuer)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let server = Arc::new(
            builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?,
        );
        servers.insert(host.to_owned(), server.clone());
        Ok(server)
    }
}

fn parameters(name: &str, hosts: Vec<String>, expiry: SystemTime) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = (SystemTime::now() - CLOCK_SKEW).into();
    parameters.not_after = expiry.into();
    Ok(parameters)
}
