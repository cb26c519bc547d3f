"""The keys of a job's `[policy]` table."""

from typing import Annotated

from pydantic import Field, field_validator

from rlsys.job.section import Section

BODIES = ("linear", "table", "mlp", "cnn", "recurrent")


class PolicyConfig(Section):
    """The policy: its preprocessing, its network and its action distribution."""

    body: str = Field(
        default="auto",
        description="Network architecture (`policy` in Stable-Baselines3): `linear`, `mlp`, `cnn`, "
        "`recurrent` (a GRU), `table` (a sum of learned rows, one for each choice or whole number "
        "of the observation), or `module:name` for a torch module built by "
        "`name(observation_shape, outputs)`. `auto` is `cnn` for images, and otherwise `mlp`.",
    )
    encoders: bool = Field(
        default=True,
        description="Separate feature extractors for the images, texts and numbers of an "
        "observation, in a `cnn` or `recurrent` network (`MultiInputPolicy` in Stable-Baselines3). "
        "With false, any observation but a single image is flattened.",
    )
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        default=[64],
        min_length=1,
        max_length=16,
        description="Hidden layer sizes (`net_arch` in Stable-Baselines3). In a `recurrent` "
        "network, the first is the size of the hidden state.",
    )
    distribution: str | None = Field(
        default=None,
        description="Action distribution of your own, as `module:Class` for a subclass of "
        "`rlsys.Distribution`. The default is categorical for choices and Gaussian for a Box.",
    )
    noise: float = Field(
        default=0.5,
        gt=0,
        description="Initial standard deviation of the default Gaussian, as a share of half the "
        "action's range (the exponential of `log_std_init` in Stable-Baselines3).",
    )
    learn_noise: bool = Field(
        default=True, description="Whether the default Gaussian's standard deviation is learned."
    )
    normalize: bool = Field(
        default=True,
        description="Observation normalisation by a running mean and standard deviation "
        "(`VecNormalize` in Stable-Baselines3). Images and values within [0, 1] are left out.",
    )
    centre_images: bool = Field(
        default=False,
        description="Image centring: subtract each pixel's running mean and rescale, so that small "
        "moving things stand out. It applies to a single image, in a `cnn` or your own network.",
    )
    input_scale: list[float] | None = Field(
        default=None, description="Input scaling: a factor for each input, after normalisation."
    )
    belief: bool = Field(
        default=False,
        description="Belief state as the input: a Kalman or Bayes filter's estimate replaces the "
        "observation. The environment must have a `belief_model()`.",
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
