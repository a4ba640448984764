"""Stand-ins for AWS and the model. docs/lab-standins.md is the manual."""
