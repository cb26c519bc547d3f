"""The keys of a job's `[policy]` table."""

from typing import Annotated

from pydantic import Field, field_validator

from rlsys.job.section import Section

BODIES = ("linear", "table", "mlp", "cnn", "recurrent")


class PolicyConfig(Section):
    """The policy: categorical for discrete actions, Gaussian for continuous ones."""

    body: str = Field(
        default="auto",
        description="`linear`, `mlp`, `cnn`, `recurrent`, or `module:name` for a torch module "
        "built by `name(observation_shape, outputs)`. `table` sums a learned row for each choice, "
        "or whole number of a Box. "
        "`auto` is `cnn` where there are images, else `mlp`.",
    )
    encoders: bool = Field(
        default=True,
        description="Give each part of an observation its own encoder, in a `cnn` or `recurrent` "
        "body. Without them, all but a lone image is flattened.",
    )
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        default=[64], min_length=1, max_length=16, description="Units in each hidden layer."
    )
    distribution: str | None = Field(
        default=None,
        description="Action distribution of your own, as `module:Class` for a subclass of "
        "`rlsys.Distribution`. The default is categorical for choices and Gaussian for a Box.",
    )
    noise: float = Field(
        default=0.5,
        gt=0,
        description="Initial standard deviation of continuous actions, as a share of half "
        "their range.",
    )
    learn_noise: bool = Field(default=True, description="Whether that deviation is learned.")
    normalize: bool = Field(
        default=True,
        description="Standardise observations by running statistics. Images, and values bounded "
        "within [0, 1], are never standardised.",
    )
    centre_images: bool = Field(
        default=False,
        description="Subtract each pixel's running mean from an image that the plain convolutions "
        "or a body of your own take, and scale the rest, so that small moving things stand out.",
    )
    input_scale: list[float] | None = Field(
        default=None, description="A factor for each input, applied last."
    )
    belief: bool = Field(
        default=False,
        description="Feed the policy a filter's belief in place of the observation. The "
        "environment must supply a model.",
    )

    @field_validator("body")
    @classmethod
    def _known_body(cls, body: str) -> str:
        if body not in ("auto", *BODIES) and ":" not in body:
            raise ValueError(f"use one of {', '.join(BODIES)}, or module:name for your own")
        return body

    @field_validator("distribution")
    @classmethod
    def _names_a_class(cls, name: str | None) -> str | None:
        if name is not None and ":" not in name:
            raise ValueError("use module:Class for a subclass of rlsys.Distribution, or remove it")
        return name
