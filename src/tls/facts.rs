//! What a finished handshake says about a connection.

use rustls::{CommonState, ProtocolVersion};
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::{AttributeTypeAndValue, RelativeDistinguishedName, X509Name};

use crate::settings::ClientName;

#[derive(Clone, Debug)]
pub struct TlsFacts {
    /// `tlsv1.2` or `tlsv1.3`, as RabbitMQ writes them.
    pub version: &'static str,
    pub cipher: &'static str,
    pub client: Option<ClientCertificate>,
}

/// A certificate that one of `--tls-client-ca` signed, and whose key the client holds.
#[derive(Clone, Debug)]
pub struct ClientCertificate {
    /// The part that `--tls-client-name` chooses, if the certificate has it.
    pub name: Option<String>,
    pub subject: String,
    pub issuer: String,
}

impl TlsFacts {
    pub(super) fn of(tls: &CommonState, part: ClientName) -> Self {
        let is_latest = tls.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let cipher = tls.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
        let client = tls.peer_certificates().and_then(<[_]>::first);
        Self {
            version: if is_latest { "tlsv1.3" } else { "tlsv1.2" },
            cipher: cipher.expect("the handshake has agreed on a suite of ours"),
            client: client.and_then(|certificate| ClientCertificate::parse(certificate, part)),
        }
    }

    /// The user that the client may log in as with EXTERNAL.
    pub fn client_name(&self) -> Option<&str> {
        self.client.as_ref()?.name.as_deref()
    }
}

impl ClientCertificate {
    fn parse(der: &[u8], part: ClientName) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let subject = distinguished_name(certificate.subject());
        let alternative = || {
            let names = &certificate.subject_alternative_name().ok()??.value.general_names;
            names.iter().find_map(|name| match (part, name) {
                (ClientName::Dns, GeneralName::DNSName(name))
                | (ClientName::Email, GeneralName::RFC822Name(name))
                | (ClientName::Uri, GeneralName::URI(name)) => Some(name.to_string()),
                _ => None,
            })
        };
        let name = match part {
            ClientName::Subject => Some(subject.clone()),
            ClientName::CommonName => {
                let names = certificate.subject().iter_common_name().map(|name| name.as_str());
                names.collect::<Result<Vec<_>, _>>().ok().map(|names| names.join(","))
            }
            ClientName::Dns | ClientName::Email | ClientName::Uri => alternative(),
        };
        let issuer = distinguished_name(certificate.issuer());
        Some(Self { name: name.filter(|name| !name.is_empty()), subject, issuer })
    }
}

/// As in RFC 4514, the last part first. x509-parser's own form escapes nothing, so two subjects
/// could share it.
pub(super) fn distinguished_name(name: &X509Name) -> String {
    let part =
        |part: &RelativeDistinguishedName| part.iter().map(attribute).collect::<Vec<_>>().join("+");
    let mut parts: Vec<_> = name.iter().map(part).collect();
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let id = attribute.attr_type().to_id_string();
    let label = match id.as_str() {
        "2.5.4.3" => "CN",
        "2.5.4.4" => "SN",
        "2.5.4.6" => "C",
        "2.5.4.7" => "L",
        "2.5.4.8" => "ST",
        "2.5.4.9" => "STREET",
        "2.5.4.10" => "O",
        "2.5.4.11" => "OU",
        "2.5.4.12" => "TITLE",
        "2.5.4.42" => "GIVENNAME",
        "0.9.2342.19200300.100.1.1" => "UID",
        "0.9.2342.19200300.100.1.25" => "DC",
        "1.2.840.113549.1.9.1" => "EMAILADDRESS",
        other => other,
    };
    let value = attribute.as_str().map_or_else(
        |_| attribute.as_slice().iter().map(|byte| format!("\\{byte:02X}")).collect(),
        escape,
    );
    format!("{label}={value}")
}

fn escape(value: &str) -> String {
    let escape = |(at, letter)| match letter {
        ',' | '+' | '"' | '\\' | '<' | '>' | ';' => format!("\\{letter}"),
        '#' if at == 0 => "\\#".into(),
        ' ' if at == 0 || at + 1 == value.len() => "\\ ".into(),
        '\0'..' ' | '\x7f' => format!("\\{:02X}", letter as u8),
        _ => letter.into(),
    };
    value.char_indices().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};

    use super::*;

    fn name(common_name: &str, part: ClientName) -> Option<String> {
        let mut params = CertificateParams::new(["app.example".to_owned()]).unwrap();
        params.subject_alt_names.push(SanType::URI("spiffe://example/app".try_into().unwrap()));
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Shop");
        params.distinguished_name.push(DnType::CommonName, common_name);
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        ClientCertificate::parse(certificate.der(), part).unwrap().name
    }

    #[test]
    fn the_chosen_part_is_the_name() {
        assert_eq!(name("app", ClientName::Subject).unwrap(), "CN=app,O=Shop");
        assert_eq!(name("app", ClientName::CommonName).unwrap(), "app");
        assert_eq!(name("app", ClientName::Dns).unwrap(), "app.example");
        assert_eq!(name("app", ClientName::Uri).unwrap(), "spiffe://example/app");
        assert_eq!(name("app", ClientName::Email), None);
    }

    #[test]
    fn a_value_cannot_pass_for_several_parts() {
        assert_eq!(name("#a,OU=b\n ", ClientName::Subject).unwrap(), r"CN=\#a\,OU=b\0A\ ,O=Shop");
    }
}
