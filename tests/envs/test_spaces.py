from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kinds.gates import Gates
from kinds.shaped import Shaped
from tiny_runs import job_for, play_again, replays, resumes_alike, tiny

import rlsys
from rlsys.envs.actions import Actions
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.observations import Observations, numbers
from rlsys.envs.spaces import from_json, outline, to_json
from rlsys.job.policy import PolicyConfig
from rlsys.migrations import stored_job
from rlsys.policies.distributions import FORBIDDEN, Composite, masked_logits
from rlsys.policies.policy import Policy
from rlsys.policies.spec import PolicySpec
from rlsys.policies.text import text_vectors
from rlsys.store.checkpoint import policies_from_bytes, policies_to_bytes

OWN = "own_algorithm:ClippedGradient"
ALGORITHMS = ["ppo", "reinforce", OWN]
sizes, shapes = st.integers(1, 4), st.sampled_from([(), (1,), (3,), (2, 2)])
plain = st.one_of(
    st.builds(spaces.Discrete, sizes, start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(sizes, min_size=1, max_size=3)),
    st.builds(lambda: spaces.MultiDiscrete([[2, 3], [4, 2]], np.int8, start=[[1, 0], [-1, 0]])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.builds(spaces.Box, st.just(-1), sizes, shapes, st.sampled_from([np.int32, np.float32])),
    st.builds(spaces.Box, st.just(0.1), st.sampled_from([0.3, np.inf]), shapes, st.just(float)),
)
PICTURES = [(3, 3, 1), (2, 5, 9), (12, 13, 3), (16, 16), (2, 4, 4, 3), (3, 48, 50)]
pictures = st.builds(lambda shape: spaces.Box(0, 255, shape, np.uint8), st.sampled_from(PICTURES))


def nested(parts):
    def around(inner):
        tables = st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
        return st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3)) | tables.map(
            spaces.Dict
        )

    return st.recursive(parts, around, max_leaves=4)


seen_spaces = nested(plain | pictures | st.builds(spaces.Text, st.just(9), charset=st.just("ab c")))
EVERYTHING = spaces.Dict(
    {str(shape): spaces.Box(0, 255, shape, np.uint8) for shape in PICTURES}
    | {
        "depth": spaces.Box(0, 9, (16, 16, 1)),
        "say": spaces.Text(5, charset="ab c"),
        "x": spaces.Box(-9, 9, (2,)),
    }
)
HYBRID = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,)), spaces.MultiBinary(2)])


@settings(max_examples=5)
@given(
    seen_spaces, nested(plain), st.sampled_from(ALGORITHMS), st.sampled_from(["auto", "recurrent"])
)
@example(EVERYTHING, HYBRID, "ppo", "auto")
@example(EVERYTHING, HYBRID, OWN, "recurrent")
@example(EVERYTHING, HYBRID, "reinforce", "mlp")
@example(spaces.Text(9, charset="ab c"), spaces.MultiBinary(2), "ppo", "auto")
def test_actions_are_in_any_space_and_survive_saving_loading_and_a_dataset(
    tmp_path_factory, observations, actions, algorithm, body
):
    make, folder = partial(Shaped, observations, actions), tmp_path_factory.mktemp("spaces")
    changes = {**tiny(algorithm), "env.id": make, "policy.body": body}
    run = resumes_alike(job_for(algorithm), changes, folder)
    rlsys.collect(run, episodes=3, workers=0, out=folder / "data")
    assert replays(folder / "data")
    stored = pq.read_table(folder / "data").to_pydict()
    drawn = np.concatenate([each.actions for each in rlsys.rollouts(run, episodes=3, workers=0)])
    assert np.array_equal(np.reshape(stored["actions"], drawn.shape), drawn)
    rows = np.array(stored["actions"], drawn.dtype).reshape(drawn.shape)
    assert all(action in actions for action in Actions(actions).moves(rows))
    (episode,) = rlsys.rollouts(run, episodes=1, greedy=True, workers=0)
    loaded = play_again(make(), rlsys.load_policy(run), episode)
    values = np.array([Actions(actions).values(action) for action in loaded])
    assert np.array_equal(values, episode.actions.reshape(values.shape))


def spec_of(observations, actions, **config):
    env = GymnasiumBatch(Shaped(observations, actions), None)
    return PolicySpec.of(PolicyConfig(hidden=[4], **config), env, Path(), False)


@given(seen_spaces, nested(plain), st.integers(0, 99))
def test_a_stored_policy_with_any_weights_draws_the_same_allowed_actions(observations, space, seed):
    generator, actions = np.random.default_rng(seed), Actions(space)
    policy = Policy(spec_of(observations, space), greedy=False)
    first = policy.initial(generator)
    parameters = first._replace(weights=generator.standard_normal(policy.size, np.float32))
    stored = policies_from_bytes(policies_to_bytes({"": policy}, parameters, False), Path())[""]
    loaded = Policy(stored[0], greedy=False)
    for each, weights in ((policy, parameters), (loaded, stored[1])):
        each.load(weights)
        each.reset()
    observations.seed(seed)
    for _ in range(4):
        seen, mask = observations.sample(), generator.random(actions.flags) < 0.5
        mask[actions.starts + generator.integers(actions.options)] = True
        action, again = policy(seen, mask=mask), loaded(seen, mask=mask)
        assert action in space
        assert np.array_equal(actions.values(action), actions.values(again))
        assert actions.allows(mask[None], actions.values(action)[None]).all()


def test_a_job_of_format_1_still_ignores_masks_and_flattens_a_dict_with_pictures():
    job = stored_job({"env": {"id": "Taxi"}, "policy": {"hidden": [4]}}, Path())
    assert not job.env.masks
    space = spaces.Dict(view=spaces.Box(0, 255, (7, 7, 3), np.uint8), way=spaces.Discrete(4))
    spec = spec_of(space, spaces.Discrete(2), encoders=job.policy.encoders)
    assert Policy(spec).shapes["0.weight"] == (7 * 7 * 3 + 4, 4)


@given(seen_spaces)
def test_rows_hold_all_of_an_observation_and_flatten_as_gymnasium_does(space):
    assert outline(from_json(to_json(space))) == outline(space)
    space.seed(0)
    codec, seen = Observations(space), [space.sample() for _ in range(3)]
    rows = codec.stack(seen)
    for row, observation in zip(rows, seen, strict=True):
        assert np.array_equal(*(spaces.flatten(space, x) for x in (codec.one(row), observation)))
    if "Text" not in outline(space):
        assert np.array_equal(numbers(rows)[0].ravel(), spaces.flatten(space, seen[0]))


def test_a_picture_in_a_dict_stays_bytes_and_gets_convolutions(tmp_path):
    space = spaces.Dict(view=spaces.Box(0, 255, (84, 84, 3), np.uint8), x=spaces.Box(-1, 1, (3,)))
    assert Observations(space).stack([space.sample()]).nbytes == 84 * 84 * 3 + 12
    changes = {**tiny("ppo", steps=1), "env.id": partial(Shaped, space, spaces.Discrete(2))}
    policy = rlsys.load_policy(rlsys.train("cartpole", changes, workers=0, out=tmp_path).run)
    assert (16, 3, 8, 8) in policy.shapes.values()
    assert policy.size < 84 * 84 * 3 * 8 / 4


def test_the_composite_distribution_draws_by_its_probabilities_and_has_their_derivatives():
    generator, composite = np.random.default_rng(0), Composite(HYBRID, 0.5, learn_noise=True)
    mask = np.array([[1, 0, 1, 1, 1, 0, 1]], bool)
    outputs = masked_logits(generator.normal(size=(1, composite.width)), mask)
    samples = composite.sample(
        outputs.repeat(20_000, 0), generator.normal(size=(20_000, composite.width))
    )
    probabilities = np.exp(outputs[0, :3]) / np.exp(outputs[0, :3]).sum()
    assert np.bincount(samples[:, 0].astype(int)) / 20_000 == pytest.approx(probabilities, abs=0.01)
    assert (samples[:, 2] == 1).all()
    surprise = -composite.log_probability(outputs.repeat(20_000, 0), samples).mean()
    # A density is in the action's own units, in which each of two values has half the range.
    assert surprise + 2 * np.log(2) == pytest.approx(composite.entropy(outputs)[0][0], abs=0.03)
    for value, gradient in (
        (
            lambda at: composite.log_probability(at, samples[:1]),
            composite.score(outputs, samples[:1])[0],
        ),
        (lambda at: composite.entropy(at)[0], composite.entropy(outputs)[1][0]),
    ):
        nudged = [
            (value(outputs + h) - value(outputs - h))[0] for h in np.eye(composite.width) * 1e-2
        ]
        assert gradient[0] == pytest.approx(np.array(nudged) / 2e-2, abs=1e-3)
        assert not gradient[outputs == FORBIDDEN].any()


@pytest.mark.parametrize(
    ("kind", "told", "actions", "algorithm"),
    [
        ("Gates", "info", "one", "reinforce"),
        ("Gates", "tuple", "two", OWN),
        ("Gates", "method", "two", "ppo"),
        ("Gates", "late", "mixed", "ppo"),
        ("SavedGates", "key", "two", "ppo"),
    ],
)
def test_a_masked_action_is_never_taken(tmp_path, kind, told, actions, algorithm):
    env = {"id": f"kinds.gates:{kind}", "options": {"told": told, "actions": actions}}
    run = resumes_alike(job_for(algorithm), tiny(algorithm, env=env, steps=60), tmp_path)
    rlsys.evaluate(run, overrides={"evaluation.scenarios": 4}, workers=0)
    job = f"{run}/job.toml"
    rlsys.collect("random", job, episodes=4, workers=0, out=tmp_path / "data")
    assert replays(tmp_path / "data") and replays(run)
    stored = pq.read_table(tmp_path / "data").to_pydict()
    gates, masks = Gates(told, actions), np.array(stored["action_mask"])
    gates.reset(seed=stored["seed"][0])
    assert masks[0].tolist() == np.concatenate(gates.open).tolist()
    options = [part.sum(axis=1) for part in np.hsplit(masks, np.cumsum(gates.sizes)[:-1])]
    density = np.prod(options, axis=0) * (4 if actions == "mixed" else 1)
    assert stored["action_logp"] == pytest.approx(-np.log(density))
    (episode,) = rlsys.rollouts(run, episodes=1, greedy=True, workers=0)
    play_again(gates, policy := rlsys.load_policy(run), episode)
    for seed in range(10):
        observation, info = gates.reset(seed=seed)
        mask = gates.action_masks() if told == "method" else info.get("action_mask")
        if told == "late":  # The first step has no mask, and the policy asks for one.
            mask = np.ones(masks.shape[1])
        gates.step(policy(observation, mask=mask))


def test_ppo_learns_from_the_probabilities_that_masks_leave(tmp_path):
    rows = []
    changes = {**tiny("ppo", env={"id": "kinds.gates:Gates"}), "algorithm.learning_rate": 0.0}
    rlsys.train(
        "cartpole", changes, workers=0, out=tmp_path, on_iteration=lambda _, m: rows.append(m)
    )
    assert (rows[0]["entropy"], rows[0]["kl"]) == pytest.approx((np.log(2), 0), abs=1e-6)


@pytest.mark.parametrize(
    ("fault", "cause"), [("shut", "forbids every"), ("short", "needs 4 flags")]
)
def test_a_useless_mask_is_refused_and_can_be_turned_off(tmp_path, fault, cause):
    env = {"id": "kinds.gates:Gates", "options": {"fault": fault}}
    with pytest.raises(rlsys.InputError, match=f"{cause}.*env.masks = false"):
        rlsys.train("cartpole", tiny("ppo", env=env), workers=0, out=tmp_path / "run")
    with pytest.raises(Exception, match="shut"):  # Now the environment itself objects.
        list(
            rlsys.rollouts(
                "random", "cartpole", {"env": {**env, "masks": False}}, episodes=8, workers=0
            )
        )


def test_a_function_is_given_the_mask_and_held_to_it():
    def play(function):
        changes = {"env": {"id": "kinds.gates:Gates"}}
        return list(
            rlsys.rollouts(f"kinds.gates:{function}", "cartpole", changes, episodes=4, workers=0)
        )

    assert all(len(episode.rewards) == 7 for episode in play("first_open"))
    with pytest.raises(rlsys.InputError, match="parameter called mask"):
        play("always_zero")


def test_sentences_are_close_by_their_words_and_apart_by_their_order():
    said = ["go to the red door", "Go to the  RED door", "go to the blue door", "lift a box"]
    said += ["red then blue", "blue then red", "去红门", "去蓝门", ""]
    vectors = text_vectors(np.array([text.encode() for text in said]))
    likeness = np.corrcoef(vectors)
    assert likeness[0, 1] == pytest.approx(1)
    assert 0.9 > likeness[0, 2] > 0.5 > likeness[0, 3]
    assert 0.2 < likeness[4, 5] < 0.8
    assert 0.3 < likeness[6, 7] < 0.9


def test_a_policy_follows_a_mission_and_takes_one_that_it_never_saw(tmp_path):
    changes = {**tiny("ppo", env={"id": "kinds.orders:Orders"}, steps=1500), "rollout.segment": 32}
    run = rlsys.train("cartpole", {**changes, "algorithm.epochs": 8}, workers=0, out=tmp_path).run
    policy, grid = rlsys.load_policy(run), np.zeros((3, 3, 1), np.uint8)
    for code in (1, 2):
        for side, word in enumerate(["left", "right"]):
            for order in (f"go {word}", f"now go {word}" + " " * 600):
                assert policy({"grid": grid + code, "order": order}) == side + 2 * (code - 1)
