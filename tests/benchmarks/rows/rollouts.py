"""Roll out a default BC agent in Ms. Pac-Man. The peer runs its network in 30 environments.

Their random draws differ, and so do their frame counts. The peer's time is scaled to gazewave's
count.
"""

import time

from rows._pacman import make_study

WORK = "30 Atari rollouts"
PEER = "Stable-Baselines3"
TARGET = "2×"
_PEER_ENVIRONMENT_COUNT = 30


def prepare_inputs(directory, scale):
    from gazewave import api

    api.train(make_study(directory), "bc", directory / "run", settings={"epochs": 2, "rollouts": 0})
    (directory / "games").write_text(str(30 * scale))


def _read_episode_count(directory):
    return int((directory / "games").read_text())


def run_gazewave(directory):
    from gazewave.core.progress import ignore_progress
    from gazewave.models.atari.rollouts import run_rollouts
    from gazewave.models.atari.run import AtariRun

    episode_count = _read_episode_count(directory)
    start_s = time.perf_counter()
    results = run_rollouts(
        AtariRun(directory / "run"), ["policy"], episode_count, 0, ignore_progress
    )["policy"]
    frame_count = sum(result.frame_count for result in results)
    (directory / "frames").write_text(str(frame_count))
    return time.perf_counter() - start_s, [result.score for result in results]


def run_peer(directory):
    import ale_py
    import gymnasium
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    from gazewave.models.atari.loading import load_network
    from gazewave.models.atari.run import AtariRun

    policy = load_network(AtariRun(directory / "run"))
    episode_count = _read_episode_count(directory)
    gymnasium.register_envs(ale_py)

    def create_environment():
        options = {"frameskip": 1, "repeat_action_probability": 0, "full_action_space": True}
        environment = gymnasium.make("ALE/MsPacman-v5", obs_type="grayscale", **options)
        environment.unwrapped.ale.setBool("color_averaging", policy.environment_config.averaged)
        return Monitor(gymnasium.wrappers.AtariPreprocessing(environment, frame_skip=1))

    class PeerAgent:
        @torch.no_grad()
        def predict(self, images, **_):
            inputs = torch.from_numpy(images[:, None]).to(memory_format=torch.channels_last)
            features = policy.tower(policy.standardize(inputs / 255)).permute(0, 2, 3, 1).flatten(1)
            return policy.head(features).softmax(1).multinomial(1)[:, 0].numpy(), None

    torch.manual_seed(0)
    start_s = time.perf_counter()
    vec_env = DummyVecEnv([create_environment] * _PEER_ENVIRONMENT_COUNT)
    vec_env.seed(0)
    scores, frame_counts = evaluate_policy(
        PeerAgent(), vec_env, episode_count, return_episode_rewards=True
    )
    scale = int((directory / "frames").read_text()) / int(sum(frame_counts))
    return (time.perf_counter() - start_s) * scale, [*map(float, scores)]


def compare_results(scores, peer_scores):
    import numpy as np
    from scipy.stats import mannwhitneyu

    p_value = mannwhitneyu(scores, peer_scores).pvalue
    assert p_value > 0.001
    return (
        f"mean scores {np.mean(scores):.0f} and {np.mean(peer_scores):.0f} (Mann–Whitney p = "
        f"{p_value:.2f})"
    )
