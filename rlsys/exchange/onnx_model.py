"""A policy as an ONNX model, which is checked against the policy before anyone gets it."""

import copy
import io
import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from gymnasium import spaces

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError, RunError
from rlsys.core.scenarios import Purpose, Shard
from rlsys.envs.actions import Actions
from rlsys.envs.observations import Observations
from rlsys.envs.spaces import assembled, is_picture, is_text, picture_range, to_json
from rlsys.exchange.actor import MASK, MEMORY, Actor
from rlsys.policies.distributions import action_scale
from rlsys.policies.encoders import CODES
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec
from rlsys.policies.text import text_vectors
from rlsys.store.action_bounds import bounds_of

OPSET = 17
# The check's batch has another size than the trace's, which shows a size that was baked in.
_TRACED, _EPISODES, _STEPS = 2, 7, 12
_TOLERANCE = 1e-3
_TYPES = {"tensor(float)": "float32", "tensor(int64)": "int64", "tensor(bool)": "bool"}
_TYPES["tensor(double)"] = "float64"


def onnx_model(
    spec: PolicySpec, parameters: Parameters, masked: bool, notes: Mapping[str, str]
) -> tuple[bytes, dict[str, Any]]:
    """Return the model, and its inputs, its outputs and how far it was from the policy.

    Args:
        notes: For its metadata.
    """
    policy = Policy(spec)
    policy.load(parameters)
    actor = Actor(policy, parameters.weights, masked).eval()
    try:
        model = _traced(actor)
        described = {
            name: json.dumps(to_json(getattr(spec, name)))
            for name in ("observation_space", "action_space")
        }
        described["distribution"] = json.dumps(_distribution(policy))
        onnx.helper.set_model_props(model, {**described, **notes})
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(
            data := model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        difference = _largest_difference(session, actor, policy)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        own = {key: getattr(spec.config, key) or "" for key in ("body", "distribution")}
        if own := {f"policy.{key}": name for key, name in own.items() if ":" in name}:
            raise InputError(
                f"Cannot export {' with '.join(own.values())}: {cause}. Have {' and '.join(own)} "
                "use operations that ONNX has, with no `if` on a tensor's values, and with "
                "x.shape[0] in place of len(x)."
            ) from error
        raise RunError(f"Cannot export the policy: {cause}. Use rlsys.load_policy.") from error
    sides = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    found = {
        side: {end.name: {"type": _TYPES[end.type], "shape": end.shape} for end in ends}
        for side, ends in sides.items()
    }
    return data, {**found, "difference": difference}


def _distribution(policy: Policy) -> list[dict[str, Any]]:
    """Say for each value of an action how it is drawn from the output `distribution`."""
    if own := policy.spec.config.distribution:
        return [{"class": own}]
    actions = Actions(policy.spec.action_space)
    choices = (
        {"logits": [int(start), int(start + count)], "first": int(low)}
        for start, count, low in zip(
            actions.starts, actions.options, actions.low[actions.chosen], strict=True
        )
    )
    free, (low, high) = ~actions.chosen, np.array(bounds_of(actions.space))
    scaled = policy.spec.config.scale_actions
    offset, scale = action_scale(actions.low[free], actions.high[free], scaled)
    columns = {
        "mean": actions.flags + np.arange(free.sum()),
        "std": np.exp(policy.distribution.weights),
        "offset": offset,
        "scale": scale,
        "low": low[free],
        "high": high[free],
        "integer": actions.whole[free],
    }
    normals = ({key: own[i].item() for key, own in columns.items()} for i in range(free.sum()))
    return [next(choices if chosen else normals) for chosen in actions.chosen]


def _traced(actor: Actor) -> onnx.ModelProto:
    # The darkest pictures count as maps of codes, so the trace takes in the branch for those.
    darkest = {
        name: picture_range(part)[0] for name, part in actor.parts.items() if is_picture(part)
    }
    example = tuple(
        torch.tensor(np.full((_TRACED, *shape), darkest.get(name, 0), kind))
        for name, (kind, shape) in actor.inputs.items()
    )
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            actor,
            example,
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(actor.inputs),
            output_names=actor.outputs,
            dynamic_axes={name: {0: "batch"} for name in (*actor.inputs, *actor.outputs)},
            opset_version=OPSET,
            dynamo=False,  # The tracer takes a fraction of a second, and needs no other library.
        )
        results = actor(*example)
    model = onnx.load_from_string(file.getvalue())
    for output, result in zip(model.graph.output, results, strict=True):
        kind, shape = output.type.tensor_type.elem_type, ["batch", *result.shape[1:]]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shape))
    return model


def _largest_difference(session: Any, actor: Actor, policy: Policy) -> float:
    """Play made-up episodes with both, and return the largest difference of their outputs."""
    spec, generator, live = policy.spec, np.random.default_rng(0), np.arange(_EPISODES)
    rows, actions = (
        Observations(spec.observation_space, any_length=True),
        Actions(spec.action_space),
    )
    policy.begin(Shard(0, Purpose.PROBE, 0, _EPISODES).scenarios(), _STEPS)
    feed = {
        name: np.zeros((_EPISODES, *shape), kind) for name, (kind, shape) in actor.inputs.items()
    }
    wanted, largest = [end.name for end in session.get_inputs()], 0.0
    for _ in range(_STEPS):
        drawn = {
            name: [_drawn(part, generator) for _ in live] for name, part in actor.parts.items()
        }
        for name, values in drawn.items():
            text = is_text(actor.parts[name])
            feed[name][:] = text_vectors(np.char.encode(values)) if text else values
        if MASK in feed:
            feed[MASK][:] = generator.random(feed[MASK].shape) < 0.7
        flags = [feed[name].reshape(_EPISODES, -1) > 0 for name in actor.masks]
        each = zip(*drawn.values(), strict=True)
        seen = rows.stack([assembled(spec.observation_space, iter(parts)) for parts in each])
        with np.errstate(all="ignore"):
            expected: Any = policy.act(seen, live, np.hstack(flags) if flags else None).outputs
        results = session.run(None, {name: feed[name] for name in wanted})
        found = dict(zip(actor.outputs, results, strict=True))
        if MEMORY in feed:
            feed[MEMORY] = found[f"next_{MEMORY}"]
        # A belief's model may rule a made-up observation out.
        possible = np.isfinite(expected).all(axis=1)
        outputs, expected = found["distribution"][possible], expected[possible]
        gaps = np.abs(outputs - expected) / np.maximum(np.abs(expected), 1)
        if not (gap := float(gaps.max(initial=0))) <= _TOLERANCE:
            raise ValueError(f"in onnxruntime its outputs differ from the policy's by {gap:.2g}")
        # By the model's own outputs, since rounding may turn a near tie.
        chosen = policy.distribution.actions(policy.distribution.mode(found["distribution"]))[
            possible
        ]
        slack = (1e-4 if spec.config.distribution else 1e-6) * ~actions.whole.reshape(actions.shape)
        if not (np.abs(found["action"][possible] - chosen) <= slack * (1 + np.abs(chosen))).all():
            raise ValueError("in onnxruntime it takes other actions than the policy")
        largest = max(largest, gap)
    return largest


def _drawn(part: Any, generator: np.random.Generator) -> Any:
    """Return a value of a space, of a size that 32 bits hold well."""
    if is_text(part):
        return " ".join(map(str, generator.integers(100, size=3)))
    whole = part.dtype.kind != "f"
    if not isinstance(part, spaces.Box):
        part = copy.copy(part)
        part.seed(int(generator.integers(2**31)))
        return part.sample()
    low, high = part.low.astype(float), part.high.astype(float)
    below, above = low > -1e6, high < 1e6
    least = np.where(below, low, np.where(above, high - 2, -1))
    span = np.where(above, high, least + 2) - least
    if whole:
        span = (np.minimum(span, CODES - 1) if generator.random() < 0.5 else span) + 0.99
    values = np.clip(least + span * generator.random(part.shape), low, high)
    return (np.floor(values) if whole else values).astype(np.float32).astype(part.dtype)
