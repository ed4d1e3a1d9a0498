import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine

import pacbayes_jax as pb
from pacbayes_jax.stochastic._data import Examples, Source, take
from pacbayes_jax.stochastic._repeats import _too_regular, check_originals
from tests.problems import KEY, batches, blob_pair, blobs, linear, zeros


def check(data, chance_repeats=False):
    """Checks data that has enough repeats to be looked into."""
    examples = Examples.survey(Source.of(data))
    assert examples.distinct < 0.9 * examples.n
    check_originals(examples, chance_repeats=chance_repeats)


def resampled(data, seed=0):
    n = len(data[1])
    return take(data, np.random.default_rng(seed).integers(n, size=n))


def unlabelled(x):
    return x, np.zeros(len(x))


@pytest.mark.parametrize("values", [2, 20, 100, 500, 1000, 2000, 7000, 10_000])
def test_chance_repeats_are_not_taken_for_tiling(values):
    """A uniform source meets the inequality that is tested with equality."""
    random = np.random.default_rng(values)
    for _ in range(30):
        examples = Examples.survey(Source.of(unlabelled(random.integers(values, size=2000))))
        assert _too_regular(examples.counts) is None
        check_originals(examples, chance_repeats=False)


@pytest.mark.parametrize(("values", "times"), [(25, 2), (20_000, 2), (80_000, 2), (100, 50)])
def test_tiles_are_counted_whatever_the_user_states(values, times):
    with pytest.raises(ValueError, match=f"exactly {times} times"):
        check(unlabelled(np.tile(np.arange(values), times)), chance_repeats=True)


@pytest.mark.parametrize("offset", [1, 5])
def test_a_tiled_class_is_found_among_more_examples_than_a_sketch_holds(offset):
    random = np.random.default_rng(0)
    y = random.random(80_000) < 0.1
    rows = np.append(np.arange(len(y)), np.tile(np.flatnonzero(y), 8))
    with pytest.raises(ValueError, match="exactly 9 times"):
        check(take((np.c_[y + offset, random.normal(size=len(y))], y), rows), chance_repeats=True)


def test_tiles_of_data_that_repeat_by_chance():
    with pytest.raises(ValueError, match="exactly 2 times"):
        check(unlabelled(np.tile(np.random.default_rng(0).integers(500, size=1000), 2)))


def one_hot_pairs(random):
    a, b = random.integers(30, size=(2, 1000))
    return np.hstack([np.eye(30)[a], np.eye(30)[b]]), a > b


def dummies(random):
    bits = random.integers(2, size=(1000, 10))
    return np.eye(2)[bits], bits[:, 0]


def token_and_flag(random):
    token, flag = random.integers(1500, size=1000), random.integers(2, size=1000)
    return {"token": token, "flag": flag}, token % 2


def noisy_table(random):
    rows = random.integers(200, size=1000)
    return random.normal(size=(200, 6))[rows], (rows % 2 == 0) ^ (random.random(1000) < 0.1)


def often_blank(random):
    x = random.normal(size=(1000, 4)) * (random.random((1000, 1)) < 0.6)
    return x, random.integers(10, size=1000)


def labelled(x):
    return x, x.reshape(len(x), -1).sum(1) % 2 >= 1


DISCRETE = {
    "bits": lambda random: labelled(random.integers(2, size=(1000, 11))),
    "padded bits": lambda random: labelled(
        np.pad(random.integers(2, size=(1000, 11)), [(0, 0), (0, 13)])
    ),
    "standardised ages": lambda random: labelled((random.integers(18, 90, size=1000) - 50) / 7.3),
    "one rounded input": lambda random: labelled(random.normal(size=1000).round(2)),
    "dummies": dummies,
    "ratings": lambda random: labelled(random.integers(5, size=(1000, 4)).astype(float)),
    "rounded": lambda random: labelled(random.normal(size=(1000, 2)).round(1)),
    "sparse": lambda random: labelled(random.random((1000, 40)) < 0.03),
    "tokens": lambda random: labelled(random.zipf(1.5, size=1000) % 500),
    "constant": lambda random: (np.full((1000, 8), 16, np.uint8), random.integers(2, size=1000)),
    "one-hot pairs": one_hot_pairs,
    "token and flag": token_and_flag,
    "noisy table": noisy_table,
    "often blank": often_blank,
}


@pytest.mark.parametrize("source", DISCRETE)
def test_independent_draws_of_discrete_data_pass(source):
    for seed in range(20):
        check(DISCRETE[source](np.random.default_rng(seed)))


def mixed_table():
    random = np.random.default_rng(0)
    columns = [*random.integers(3, size=(3, 500)), random.normal(size=500)]
    return np.column_stack(columns), random.integers(2, size=500)


def padded_text():
    random = np.random.default_rng(0)
    inside = np.arange(128) < random.integers(10, 60, (500, 1))
    return random.integers(1, 30_000, (500, 128)) * inside, random.random(500) < 0.1


def mixed_types():
    x, y = blobs()
    return {"levels": x.astype(jnp.bfloat16), "counts": (9 * x).astype(np.int32)}, y


ORIGINALS = {
    "mixed types": mixed_types,
    "padded text": padded_text,
    "one input and one class": lambda: unlabelled(np.random.default_rng(0).normal(size=500)),
    "images": lambda: load_digits(return_X_y=True),
    "small and rounded": lambda: load_wine(return_X_y=True),
    "one input": lambda: labelled(np.random.default_rng(0).normal(size=500)),
    "one continuous column": mixed_table,
    "more than the sketch holds": lambda: blobs(120_000),
}


@pytest.mark.parametrize("source", ORIGINALS)
def test_resampled_data_is_refused_unless_the_user_vouches_for_it(source):
    data = resampled(ORIGINALS[source]())
    for form in (data, batches(data, 997)):
        with pytest.raises(ValueError, match=r"seems to hold copies.*chance_repeats=True"):
            check(form)
    check(data, chance_repeats=True)


def test_a_rare_class_that_was_oversampled_at_random_is_refused():
    rows = np.append(np.arange(100_000), np.random.default_rng(0).integers(100, size=100_000))
    with pytest.raises(ValueError, match="seems to hold copies"):
        check(take(blobs(100_000), rows))


def test_a_few_rich_examples_that_were_resampled_are_refused():
    data, rows = load_wine(return_X_y=True), np.random.default_rng(0).integers(5, size=300)
    for chosen in (rows, np.append(rows, np.arange(5, 178))):
        with pytest.raises(ValueError, match="seems to hold copies"):
            check(take(data, chosen))


def trained(data, **options):
    pair = (linear, zeros()), (linear, blob_pair()[0].mean)
    return pb.certify_trained(KEY, *pair, data, epochs=0, **options).certificate


def across_a_split(data, **options):
    prior = pb.learn_prior(KEY, linear, blob_pair()[1], data, fraction=0.95, epochs=1, **options)
    return pb.certify(KEY, linear, prior, prior, data, passes=1, **options)


ROUTES = {
    "posterior": lambda data, **k: pb.certify(KEY, linear, *blob_pair(), data, passes=1, **k),
    "draws": lambda data, **k: pb.certify_draws(KEY, linear, *blob_pair(), data, **k).certificate,
    "test set": lambda data, **k: pb.certify_test_set(linear, zeros(), data, **k),
    "trained": trained,
    "learned prior": across_a_split,
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_refuses_resampled_data_or_prints_the_users_word(route):
    with pytest.raises(ValueError, match="seems to hold copies"):
        ROUTES[route](resampled(blobs()))
    assert "examples differ" in str(ROUTES[route](resampled(blobs()), chance_repeats=True))


def test_a_certificate_of_chance_repeats_rechecks():
    data, (posterior, prior) = resampled(blobs()), blob_pair()
    certificate = ROUTES["posterior"](data, chance_repeats=True)
    assert pb.recheck(certificate, linear, posterior, data, prior=prior) == certificate
