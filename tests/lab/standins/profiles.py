"""Bedrock's inference profiles."""

from aiohttp import web

from .records import Json
from .wire import AwsError, AwsRequest, arn, partition

MODEL = "anthropic.claude-sonnet-5-5"
REGIONAL = f"us.{MODEL}"
GLOBAL = f"global.{MODEL}"
OPENAI_MODEL = "openai.gpt-5.6-terra"
OPENAI = f"global.{OPENAI_MODEL}"
APPLICATION = "labapp012345"
WITHOUT_MODELS = "us.anthropic.claude-no-models"

ROUTES = {
    "ListInferenceProfiles": "GET /inference-profiles",
    "GetInferenceProfile": "GET /inference-profiles/(?P<inferenceProfileIdentifier>.+)",
}


def catalogue(region: str) -> list[Json]:
    def profile(identifier: str, name: str, model_regions: list[str], model: str = MODEL) -> Json:
        application = identifier == APPLICATION
        kind = "application-inference-profile" if application else "inference-profile"
        return {
            "inferenceProfileId": identifier,
            "inferenceProfileName": name,
            "inferenceProfileArn": arn("bedrock", region, f"{kind}/{identifier}"),
            "type": "APPLICATION" if application else "SYSTEM_DEFINED",
            "status": "ACTIVE",
            "models": [
                {"modelArn": f"arn:{partition(region)}:bedrock:{each}::foundation-model/{model}"}
                for each in model_regions
            ],
        }

    us_regions = ["us-east-1", "us-east-2", "us-west-2"]
    return [
        profile(REGIONAL, "US Anthropic Claude Sonnet 5.5", us_regions),
        profile(GLOBAL, "Global Anthropic Claude Sonnet 5.5", ["", region]),
        profile(WITHOUT_MODELS, "US Anthropic Claude, no models", []),
        profile(OPENAI, "Global OpenAI GPT-5.6 Terra", ["", region], OPENAI_MODEL),
        profile(APPLICATION, "lab-application", us_regions),
    ]


def find(identifier: str, region: str) -> Json | None:
    for profile in catalogue(region):
        if identifier in (profile["inferenceProfileId"], profile["inferenceProfileArn"]):
            return profile
    return None


def is_plain_model(identifier: str) -> bool:
    return identifier.startswith("anthropic.") or ":foundation-model/" in identifier


async def handle(request: AwsRequest) -> web.Response:
    region = request.scope.region
    if request.operation == "ListInferenceProfiles":
        kind = request.params.get("type", "SYSTEM_DEFINED")
        found = [profile for profile in catalogue(region) if profile["type"] == kind]
        return web.json_response(request.json_page("inferenceProfileSummaries", found))

    identifier = request.params["inferenceProfileIdentifier"]
    if is_plain_model(identifier):
        raise AwsError(400, "ValidationException", "The provided inference profile identifier is invalid.")
    profile = find(identifier, region)
    if profile is None:
        raise AwsError(404, "ResourceNotFoundException", "The specified inference profile was not found.")
    return web.json_response(profile)
