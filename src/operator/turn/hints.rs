//! What to do about the model's refusals. An account's first call to Bedrock can fail in several unrelated ways.

struct Hint {
    /// Lowercase words of the provider's error.
    sign: &'static str,
    advice: &'static str,
}

const USE_CASE_FORM: &str = "if setup accepted this model, the account has yet to submit Anthropic's use-case form, \
    in the Bedrock console's model catalog";
const CORRECT_KEY: &str = "correct the model's API key, then run `bh setup`";

/// The first match counts. Several refusals also say "is not authorized to perform", so that comes after them.
const HINTS: &[Hint] = &[
    Hint {
        sign: "marketplace",
        advice: "the account has not subscribed to this model, and the brain's role may not. Have an administrator \
            invoke it once, wait up to 15 minutes, and try again; do not widen the role",
    },
    Hint { sign: "use case details", advice: USE_CASE_FORM },
    // Claude Code rewords any 404 from Bedrock like this.
    Hint { sign: "is not available on your bedrock deployment", advice: USE_CASE_FORM },
    Hint {
        sign: "service control policy",
        advice: "your AWS organisation denies the call, though the role allows it. An inference profile routes to \
            several regions, and the SCP must allow Bedrock in all of them",
    },
    Hint {
        sign: "permissions boundary",
        advice: "the role's permissions boundary must allow bedrock:InvokeModel and \
            bedrock:InvokeModelWithResponseStream",
    },
    Hint {
        sign: "on-demand throughput",
        advice: "BEDROCK_MODEL_ID must be an inference profile, not a plain model ID; `bh init` lists them",
    },
    Hint {
        sign: "is not authorized to perform",
        advice: "see which role the error names, then run `bh verify --only iam,brain`; `bh setup` repairs the role",
    },
    // Claude Code says this of any 404 from Anthropic's API, and `bh drive` has no such flag.
    Hint { sign: "--model to pick a different model", advice: "correct ANTHROPIC_MODEL_ID, then run `bh setup`" },
    Hint {
        sign: "credit balance is too low",
        advice: "add credit to the organisation of ANTHROPIC_API_KEY, or set another key and run `bh setup`",
    },
    Hint { sign: "x-api-key", advice: "correct ANTHROPIC_API_KEY, then run `bh setup`" },
    // Claude Code lists "API key" among the causes of any failure to sign in to AWS, so those words alone say nothing.
    Hint { sign: "invalid api key", advice: CORRECT_KEY },
    Hint { sign: "your api key is valid", advice: CORRECT_KEY },
    Hint {
        sign: "credential",
        advice: "the brain's credentials are missing or refused: run `bh doctor`, then `bh setup`",
    },
    // The digits alone also occur in request ids and account numbers.
    Hint { sign: "(429)", advice: "the model is throttling this account; wait, or ask for a higher quota" },
    Hint { sign: "overloaded", advice: "the model's provider is overloaded; try again later" },
];

pub fn for_error(error: &str) -> Option<&'static str> {
    let error = error.to_lowercase();
    HINTS.iter().find(|hint| error.contains(hint.sign)).map(|hint| hint.advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_key_is_told_from_a_refused_role() {
        let aws = "AWS authentication failed · refresh your AWS credentials (SSO sign-in, access keys, API key or \
            proxy token) and retry · API Error: 403";
        let expired_role = format!("{aws} The security token is expired.");
        assert!(for_error(&expired_role).unwrap().contains("bh doctor"));
        let wrong_key = format!("{aws} Authentication failed: Please make sure your API Key is valid.");
        assert_eq!(for_error(&wrong_key), Some(CORRECT_KEY));
        assert_eq!(for_error("Invalid API key · Fix external API key"), Some(CORRECT_KEY));
    }
}
