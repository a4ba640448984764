//! What to do about the model's refusals. An account's first call to Bedrock can fail in several unrelated ways.

const USE_CASE: &str = "if setup accepted this model, the account has yet to submit Anthropic's use-case form, in the Bedrock console's model catalog";

const HINTS: &[(&str, &str)] = &[
    (
        "marketplace",
        "the account has not subscribed to this model, and the brain's role may not. Have an administrator invoke it once, wait up to 15 minutes, and try again; do not widen the role",
    ),
    ("use case details", USE_CASE),
    // Claude Code's rewording of any 404 from Bedrock.
    ("is not available on your bedrock deployment", USE_CASE),
    (
        "service control policy",
        "your AWS organisation denies the call, though the role allows it. An inference profile routes to several regions, and the SCP must allow Bedrock in all of them",
    ),
    (
        "permissions boundary",
        "the role's permissions boundary must allow bedrock:InvokeModel and bedrock:InvokeModelWithResponseStream",
    ),
    (
        "on-demand throughput",
        "BEDROCK_MODEL_ID must be an inference profile, not a plain model ID; `bh init` lists them",
    ),
    (
        "is not authorized to perform",
        "see which role the error names, then run `bh verify --only iam,brain`; `bh setup` repairs the role",
    ),
    ("x-api-key", "correct ANTHROPIC_API_KEY, then run `bh setup`"),
    ("api key", "correct the model's API key, then run `bh setup`"),
    ("credential", "the brain got no credentials: run `bh doctor`, then `bh setup`"),
    ("429", "the model is throttling this account; wait, or ask for a higher quota"),
];

pub fn for_error(text: &str) -> Option<&'static str> {
    let text = text.to_lowercase();
    HINTS.iter().find(|(sign, _)| text.contains(sign)).map(|(_, hint)| *hint)
}
