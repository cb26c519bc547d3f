"""The keys of a job's `[policy]` table."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from rlsys.job.section import Section

BODIES = ("linear", "table", "mlp", "cnn", "recurrent")
_Size = Annotated[int, Field(ge=1, le=8192)]


class PolicyConfig(Section):
    """The policy: its preprocessing, its network and its action distribution."""

    body: str = Field(
        default="auto",
        description="Network architecture (`policy` in Stable-Baselines3): `linear`, `mlp`, `cnn`, "
        "`recurrent` (a GRU), `table` (a sum of learned rows, one for each choice or whole number "
        "of the observation), or `module:name` for a torch module built by "
        "`name(observation_shape, outputs)`, which may [ask for more](python.md#your-own-network). "
        "`auto` is `cnn` for images, and otherwise `mlp`.",
    )
    encoders: bool = Field(
        default=True,
        description="Separate feature extractors for the images, texts and numbers of an "
        "observation, in a `cnn` or `recurrent` network (`MultiInputPolicy` in Stable-Baselines3). "
        "With false, any observation but a single image is flattened.",
    )
    hidden: list[_Size] = Field(
        default=[64],
        min_length=1,
        max_length=16,
        description="Hidden layer sizes (`net_arch` in Stable-Baselines3). In a `recurrent` "
        "network, the first is the size of the hidden state.",
    )
    layer_norm: bool = Field(
        default=False,
        description="Layer normalisation and ReLU in the `hidden` layers of an `mlp` or a `cnn`, "
        "as `sac` and `dqn` have by default. Such an `mlp` runs on torch.",
    )
    convolutions: list[Annotated[list[_Size], Field(min_length=3, max_length=3)]] = Field(
        default=[[16, 8, 4], [32, 4, 2]],
        min_length=1,
        max_length=16,
        description="The `[filters, kernel, stride]` of each convolution of a `cnn` whose "
        "observation is one image. The default is the small network of Mnih et al. (2016).",
    )
    initialization: Literal["default", "orthogonal"] = Field(
        default="default",
        description="First weights of a `linear`, `mlp` or `cnn` body. By default the last layer "
        "is zero. `orthogonal` has the gains √2, 0.01 for the actor's last layer and 1 for the "
        "critic's (`ortho_init` in Stable-Baselines3).",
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
    scale_actions: bool = Field(
        default=True,
        description="Action scaling: outputs of −1 and 1 are the ends of a bounded action's range. "
        "With false, outputs and `noise` are in the action's own units and are only clipped, as "
        "in Stable-Baselines3's PPO.",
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
