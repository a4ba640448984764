/// An image reference: `[registry/]name[:tag][@digest]`.
#[derive(Debug, PartialEq, Eq)]
pub struct Reference<'a> {
    /// Everything before the tag, as written.
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

pub const DOCKER_HUB: &str = "docker.io";

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        match name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((repository, tag)) => Self { repository, tag: Some(tag), digest },
            None => Self { repository: name, tag: None, digest },
        }
    }

    /// The registry's host, and the repository's name there.
    pub fn locate(&self) -> (&'a str, String) {
        let (host, name) = match self.repository.split_once('/') {
            Some((host, name)) if host.contains(['.', ':']) || host == "localhost" => (host, name),
            _ => (DOCKER_HUB, self.repository),
        };
        (host, if host == DOCKER_HUB && !name.contains('/') { format!("library/{name}") } else { name.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_a_tag_and_a_digest_does_not_hide_one() {
        assert_eq!(
            Reference::parse("host:5000/a/b"),
            Reference { repository: "host:5000/a/b", tag: None, digest: None }
        );
        let pinned = Reference::parse("host:5000/a:v1.0.10@sha256:00");
        assert_eq!(
            (pinned.tag, pinned.digest, pinned.locate()),
            (Some("v1.0.10"), Some("sha256:00"), ("host:5000", "a".into()))
        );
        assert_eq!(Reference::parse("debian:13").locate(), ("docker.io", "library/debian".into()));
    }
}
