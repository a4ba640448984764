"""An install on a cluster that is not EKS."""

from pathlib import Path

from standins import lab

from .install import Install, Settings

# These two only fence in a stray AWS call: it would reach the lab's front and no other address.
_FENCE = {"AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"}


class AnyCluster(Install):
    """Its operator has no AWS variables, and AWS refuses its key should a test pass that."""

    def __init__(self, binary: Path, folder: Path, **settings: str) -> None:
        defaults = {
            "PLATFORM": "kubernetes",
            "KUBE_CONTEXT": "lab",
            "CLUSTER_NAME": "",
            "ANTHROPIC_API_KEY": lab.ANTHROPIC_API_KEY,
            "ANTHROPIC_ENDPOINT": "https://aws.lab.test",
        }
        super().__init__(binary, folder, **{**defaults, **settings})
        self.control.aws_enabled(False)
        self.with_aws_variables = False

    def environment(self, **settings: str) -> Settings:
        return {
            name: value
            for name, value in super().environment(**settings).items()
            if self.with_aws_variables or name in _FENCE or not name.startswith("AWS_")
        }

    def secrets(self) -> set[str]:
        return {secret["metadata"]["name"] for secret in self.get("secrets")["items"]}

    def __enter__(self) -> "AnyCluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()
