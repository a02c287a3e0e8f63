"""Every setting, with its default, range and meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from brickyard.core.user_code import modules_in

MAX_ACTORS, MAX_ROWS = 4096, 2**16
TORSOS = ("small-cnn", "nature-cnn", "impala-cnn", "mlp")
NO_SIMULATOR = "brickyard.actors.datasets:Logs"  # the `env.id` of a run that has only a dataset
OPTIONAL_KEYS = "optional keys"  # lists the keys of an `algorithm` table to drop if the algorithm lacks them


def setting(default: Any, description: str, *, fixed: bool = False, **bounds: float) -> Any:
    """Declare a setting, with its default and description, as a field of a settings dataclass.

        rollout_steps: int = brickyard.setting(5, "Steps in a rollout.", ge=1)

    `bounds` may be `ge`, `gt`, `le` and `lt`, which pydantic checks. A `fixed` setting cannot change when a run is
    resumed.
    """
    return field(default=default, metadata={"description": description, "fixed": fixed, **bounds})


def table(description: str) -> Any:
    """Declare a setting that is a table with keys of the user's choosing."""
    return field(default_factory=dict, hash=False, metadata={"description": description})


class Section:
    """The base of each section of the settings. It tells pydantic to refuse unknown keys, NaN and infinity."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False, "arbitrary_types_allowed": True}


@dataclass(frozen=True)
class EnvSettings(Section):
    id: str = setting(
        "BreakoutNoFrameskip-v4",
        "A Gymnasium id, `module:Name` for an id, class or function in that module, or `envpool:ID`.",
    )
    kwargs: dict[str, Any] = table("Arguments for `gymnasium.make`, or for that class or function.")
    wrappers: tuple[str | dict[str, Any], ...] = setting(
        (),
        "Wrappers, innermost first: each a name in `gymnasium.wrappers`, a `module:Class`, or a table of `name` and "
        "arguments.",
    )
    action_masks: bool = setting(True, "Take only the actions that the environment's masks allow, if it has masks.")
    batched: bool = setting(False, "Use the batched form of a Gymnasium id, its `vector_entry_point`.")
    action_scale: float | None = setting(
        None,
        "The size of a typical continuous action. Unset: half the range, unless a trial finds far less of it useful.",
        gt=0,
        fixed=True,
    )
    files: tuple[str, ...] = setting(
        (),
        "Data files and folders for the workers on other nodes, "
        "besides those that the environment is seen to open at the start.",
    )

    def varied(self, changes: Mapping[str, Any]) -> "EnvSettings":
        """Return these settings with the `changes` of an `evaluation.env`, whose `kwargs` add to these."""
        merged = {
            "kwargs": self.kwargs | changes.get("kwargs", {}),
            "wrappers": tuple(changes.get("wrappers", self.wrappers)),
        }
        return replace(self, **{**changes, **merged})

    @property
    def wrapper_calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each wrapper's name, as `module:Class`, with its arguments."""
        tables = [{"name": wrapper} if isinstance(wrapper, str) else dict(wrapper) for wrapper in self.wrappers]
        calls = [(str(arguments.pop("name", "")), arguments) for arguments in tables]
        return [(name if ":" in name else f"gymnasium.wrappers:{name}", arguments) for name, arguments in calls]

    @property
    def modules(self) -> list[str]:
        """The modules that the environment's id, arguments and wrappers name.

        Any text argument with a colon counts, because some environments take the id of another.
        """
        texts = [value for value in self.kwargs.values() if isinstance(value, str)]
        if self.id == NO_SIMULATOR:
            return []
        own = [] if self.id.startswith("envpool:") else [self.id]
        return modules_in([*own, *texts, *(name for name, _ in self.wrapper_calls)])


@dataclass(frozen=True)
class AtariSettings(Section):
    preprocess: bool = setting(
        True, "Preprocess games as the DQN papers do. If false, a game is made like any other environment."
    )
    clip_rewards: bool = setting(True, "Learn from rewards clipped to [-1, 1]. Scores are never clipped.")
    terminal_on_life_loss: bool = setting(True, "Learn as if a lost life ended the episode. The game itself goes on.")
    max_frames: int = setting(108_000, "Frames after which a training episode is cut off.", ge=4, lt=2**31)
    start: Literal["fire", "plain", "auto"] = setting(
        "auto",
        "`fire` starts an episode with no-ops and FIRE, `plain` with neither. "
        "`auto` is `plain` with sticky actions, and else `fire`.",
    )


@dataclass(frozen=True)
class AlgorithmSettings(Section):
    """The settings that every algorithm has: `name`, `options` and `gamma`.

    To add more, subclass it as a frozen dataclass with `setting` fields, and make that class the algorithm's
    `settings_class`. Each field is then `algorithm.KEY` in a config.
    """

    name: str = setting(
        "dqn",
        "`dqn`, `ppo`, `sac`, `xqc`, `r2d2`, `reinforce`, `batch-pg`, `bc`, `offline`, or your own `module:Class`.",
        fixed=True,
    )
    options: dict[str, Any] = table("Any values for your own algorithm to read. They are not checked.")
    gamma: float = setting(0.99, "Discount per step.", ge=0, le=1, fixed=True)


@dataclass(frozen=True)
class AgentSettings(Section):
    policies: Literal["auto", "shared", "separate"] | dict[str, str] = setting(  # noqa: RUF009 (it makes a field)
        "auto",
        "Which agents share a policy: `shared`, `separate`, or a table from agent to policy name. "
        "`auto` shares among agents with the same spaces.",
        fixed=True,
    )
    central_critic: bool = setting(
        False, "PPO's critic also sees the game's `state()`, or else all the agents' observations (MAPPO).", fixed=True
    )
    pool_size: int | None = setting(
        None, "Past policies kept as opponents. Unset: 20 if the agents compete, and else 0.", ge=0, le=1000
    )
    pool_share: float = setting(0.5, "The share of games in which the opponents come from the pool.", gt=0, le=1)
    pool_every_steps: int = setting(50_000, "The present policy joins the pool this often.", ge=1)


class AlgorithmSection(dict[str, Any]):
    """The `algorithm` settings as plain data, which a process can hold without importing the algorithm."""

    optional: frozenset[str] = frozenset()  # keys that were set for another algorithm, and that this one may lack

    @classmethod
    def from_table(cls, values: Mapping[str, Any]) -> "AlgorithmSection":
        section = cls(values)
        section.optional = frozenset(section.pop(OPTIONAL_KEYS, ()))
        return section

    def __getattr__(self, key: str) -> Any:
        if key == "name":
            return self.get(key, AlgorithmSettings.name)
        if key not in self:
            raise AttributeError(key)
        return self[key]


@dataclass(frozen=True)
class NetworkSettings(Section):
    torso: str = setting(
        "small-cnn",
        "`small-cnn`, `nature-cnn`, `impala-cnn`, `mlp`, or your own `module:object`. "
        "A built-in CNN is replaced by `mlp` if the observations are not images.",
        fixed=True,
    )
    dueling: bool = setting(True, "Split a Q-network's head into a state value and advantages.", fixed=True)
    dueling_streams: bool = setting(
        False, "Give the value and the advantages a hidden layer each. Only for `nature-cnn` with no LSTM.", fixed=True
    )
    mlp_widths: tuple[int, ...] = setting((128, 128), "The hidden layers of `mlp`, each 1 to 16,384 wide.", fixed=True)
    mlp_activation: Literal["relu", "leaky-relu", "tanh"] = setting(
        "relu", "The activation after each hidden layer of `mlp`. SAC's critics always use ReLU.", fixed=True
    )
    head_scale: float = setting(
        0.1, "Multiplies the head's initial weights. With 0 every output starts at 0.", ge=0, fixed=True
    )
    layer_norm: bool = setting(False, "LayerNorm before each activation of `mlp`.", fixed=True)
    normalise_observations: bool = setting(
        True, "Bring each input to about -3 to 3, by running statistics. Not on Atari.", fixed=True
    )
    normalise_rewards: bool = setting(
        True, "Scale a Q-network's outputs to the rewards' size and offset. Not used with clipped rewards.", fixed=True
    )
    image_encoders: bool = setting(
        True, "`mlp` reads each image in an observation through convolutions of its own.", fixed=True
    )
    pool_images: bool = setting(
        True,
        "Those convolutions keep only how strongly each feature shows and where, not its whole map.",
        fixed=True,
    )
    sparse: Literal["auto", False] = setting(
        "auto", "`false` makes a CNN on a CPU use torch's kernels, not the sparse ones."
    )


@dataclass(frozen=True)
class ExplorationSettings(Section):
    epsilon_base: float = setting(0.2, "The epsilon of the most exploring environment.", ge=0, le=1)
    epsilon_alpha: float = setting(2.3, "Environment i of N has epsilon `base ** (1 + alpha * i / (N - 1))`.", ge=0)
    epsilon_decay_steps: int = setting(60_000, "Steps over which each epsilon falls from 1 to its final value.", ge=0)
    epsilon_decay_updates: int = setting(0, "If not 0, epsilon falls over this many updates instead of steps.", ge=0)
    random_warmup: bool = setting(False, "Epsilon is 1 for the run's first `replay.warmup_steps`.")


@dataclass(frozen=True)
class ActorSettings(Section):
    count: int = setting(2, "Actor processes.", ge=1, le=MAX_ACTORS)
    envs: int = setting(
        16,
        "Copies that each actor steps with one forward pass: at most 1,024, unless they are a batched simulator.",
        ge=1,
        le=MAX_ROWS,
    )
    device: Literal["cpu", "cuda"] = setting(
        "cpu", "Where actors run the policy. With `cuda` they share the learner's GPU, and so stay on its node."
    )
    chunk_steps: int = setting(
        32, "Steps of one environment in a segment, which are compressed together.", ge=1, le=1024, fixed=True
    )


@dataclass(frozen=True)
class ReplaySettings(Section):
    capacity: int = setting(300_000, "Steps in the replay buffer, over all shards. The oldest go first.", ge=1)
    max_bytes: int | None = setting(
        None,
        "The replay's memory ceiling, above which the oldest steps are evicted. Unset: 70% of the free memory.",
        ge=1,
    )
    shrink_to_fit: bool = setting(
        False, "If `max_bytes` is unset and `capacity` will not fit in memory, hold fewer steps instead of refusing."
    )
    warmup_steps: int = setting(10_000, "Steps collected before learning starts.", ge=0)
    samples_per_step: float = setting(4.0, "The replay ratio: samples drawn for each step played.", gt=0, le=1e6)
    pause_actors: bool = setting(True, "Hold the actors back when the learner falls behind the replay ratio.")
    priority_exponent: float = setting(0.3, "PER's alpha: how errors skew sampling. 0 is uniform.", ge=0, le=1)
    importance_exponent: float = setting(0.4, "PER's beta: how much of that skew the loss undoes.", ge=0, le=1)
    importance_norm: Literal["mean", "max"] = setting(
        "mean", "Whether a batch's importance weights are divided by their mean or by their maximum."
    )
    hindsight_goals: int = setting(
        4,
        "If the environment has goals, each step is stored again with so many goals that its episode later reached.",
        ge=0,
        le=64,
    )
    shards: int = setting(1, "Replay processes.", ge=1, le=64)


@dataclass(frozen=True)
class LearnerSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "`auto` takes a GPU where there is one.")
    precision: Literal["auto", "fp32"] = setting("auto", "`auto` runs a CNN torso in bf16 on hardware that has it.")
    cuda_graph: bool = setting(True, "On a GPU, run each gradient step of a static algorithm as one CUDA graph.")
    trace: bool = setting(
        True, "On a CPU, run a static algorithm's MLPs from a trace, in actors too. Only rounding changes."
    )
    threads: int | None = setting(
        None,
        "CPU threads. Unset: 1 for an MLP, and else one for each idle CPU on the learner's node, up to 8.",
        ge=1,
        le=256,
    )
    batch_size: int = setting(
        64,
        "Samples, or sequences, in one gradient step; for whole episodes, steps in one forward pass.",
        ge=1,
        le=65_536,
    )
    batches_per_request: int = setting(8, "Batches fetched from the replay at a time.", ge=1, le=1024)
    optimizer: Literal["adam", "rmsprop"] = setting(
        "adam", "The optimiser. RMSprop is centred, with decay 0.95.", fixed=True
    )
    learning_rate: float = setting(2.5e-4, "The optimiser's step size.", gt=0)
    schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How the learning rate falls to 0 as the run nears its limit of steps, episodes or minutes."
    )
    optimizer_epsilon: float = setting(7.8e-5, "Added to the optimiser's denominator.", gt=0)
    weight_decay: float | None = setting(
        None,
        "Each step of Adam shrinks the weights by this times the learning rate (AdamW). "
        "Unset: 1.5 for DQN and R2D2 with `network.pool_images` on a small image, and else 0.",
        ge=0,
    )
    max_grad_norm: float = setting(0.0, "Gradients are clipped to this norm. 0 turns clipping off.", ge=0)
    average_updates: int = setting(
        0,
        "Off-policy only: act with a moving average of the weights over about this many updates. 0 turns it off.",
        ge=0,
    )
    publish_seconds: float = setting(0.25, "Least time between broadcasts of the weights through Ray.", ge=0)


@dataclass(frozen=True)
class EvaluationSettings(Section):
    episodes: int = setting(30, "Whole episodes in an evaluation.", ge=1, le=1_000_000)
    epsilon: float | None = setting(
        None, "Chance of a random action. Unset: 0.05 for Q-learning on Atari, else 0.", ge=0, le=1
    )
    sample: bool = setting(False, "Sample a stochastic policy's actions instead of taking the likeliest.")
    max_steps: int | None = setting(
        None,
        "Steps after which an episode is cut off and flagged. Unset: 27,000 on Atari, and else 1,000,000.",
        ge=1,
        le=500_000_000,
    )
    every_steps: int = setting(
        0,
        "Evaluate this often during training, and keep the best policy. 0 never does. With no play it counts updates.",
        ge=0,
    )
    periodic_episodes: int = setting(10, "Whole episodes in each evaluation during training.", ge=1, le=1_000_000)
    at_end: bool = setting(True, "A run that meets its limit ends with an evaluation of its last policy.")
    keep_policies: bool = setting(False, "Keep each evaluated policy in `evaluations/`.")
    env: dict[str, Any] = table("Keys of `env` that differ for evaluations, such as `evaluation.env.kwargs.year`.")
    against: str | None = setting(
        None, "For several agents, the opponent: `random`, a run, a policy file or `module:function`."
    )
    videos: bool = setting(False, "Keep a video of each periodic evaluation's first episode in `evaluations/`.")

    @property
    def modules(self) -> list[str]:
        """The modules of the evaluations' own environment, and of an opponent that is a function."""
        opponent = [self.against] if self.against and not Path(self.against).exists() else []
        return modules_in(opponent) + EnvSettings("").varied(self.env).modules


@dataclass(frozen=True)
class CheckpointSettings(Section):
    every_seconds: float = setting(300.0, "Time from the end of one checkpoint to the start of the next.", gt=0)
    keep: int = setting(3, "Checkpoints kept.", ge=2)
    replay: bool = setting(True, "Save the replay too. Without it a resumed run warms up again.")


@dataclass(frozen=True)
class MetricsSettings(Section):
    every_seconds: float = setting(5.0, "Time between lines of `metrics.jsonl`.", ge=0.1)
    score_games: int = setting(30, "How many of the latest low-epsilon episodes make the score.", ge=1, le=10_000)
    score_window: float = setting(
        0.1,
        "The score counts only episodes that ended in this last share of the run's steps: with 0.1, at step 50,000, "
        "those since step 45,000. The latest 3 always count.",
        gt=0,
        le=1,
    )
    info_keys: tuple[str, ...] = setting(
        (), "Numbers to read from each episode's last `info`. `a.b` is `info['a']['b']`.", fixed=True
    )
    tensorboard: bool = setting(True, "Write TensorBoard's event files.")
    wandb_project: str | None = setting(None, "Log to this Weights & Biases project too. Needs the `wandb` extra.")


@dataclass(frozen=True)
class ClusterSettings(Section):
    dashboard: bool = setting(True, "Serve the Ray dashboard when the run starts a Ray of its own.")
    silence_seconds: float = setting(30.0, "A worker that is silent for this long is replaced.", ge=3)
    max_errors: int = setting(3, "Exceptions that one worker may raise in ten minutes. One more ends the run.", ge=0)
    hide_gpus: bool = setting(
        True,
        "Workers without a GPU of their own, and evaluations, see none. Turn it off if your environment needs one.",
    )


@dataclass(frozen=True)
class Settings(Section):
    """All the settings of a run."""

    seed: int = setting(0, "The seed from which every random stream derives.", ge=0, lt=2**63)
    steps: int | None = setting(None, "End after this many agent steps, resumes included.", ge=1)
    episodes: int | None = setting(None, "End after this many episodes, resumes included.", ge=1)
    updates: int | None = setting(None, "End after this many updates, resumes included.", ge=1)
    minutes: float | None = setting(None, "End after this much training time, resumes included.", gt=0)
    stop_at_score: float | None = setting(None, "End when an evaluation confirms this score.")
    stop_when_solved: bool = setting(False, "If `stop_at_score` is unset, use the environment's `reward_threshold`.")
    start_from: str | None = setting(None, "A run's folder or a policy file whose weights training starts from.")
    data: str | None = setting(None, "A Minari dataset to learn from: its folder, or its local id.")
    env: EnvSettings = EnvSettings()
    atari: AtariSettings = AtariSettings()
    agents: AgentSettings = AgentSettings()
    algorithm: AlgorithmSection = field(default_factory=AlgorithmSection, hash=False)
    network: NetworkSettings = NetworkSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    actors: ActorSettings = ActorSettings()
    replay: ReplaySettings = ReplaySettings()
    learner: LearnerSettings = LearnerSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()
    cluster: ClusterSettings = ClusterSettings()

    @property
    def modules(self) -> list[str]:
        """The modules that the settings name, for the environment, the algorithm, the network and an opponent."""
        return self.env.modules + self.learning_modules + self.evaluation.modules

    @property
    def learning_modules(self) -> list[str]:
        """The modules of the user's own algorithm and torso. The list is empty if both are built in."""
        return modules_in([self.algorithm.name, self.network.torso])

    @property
    def actors_use_the_gpu(self) -> bool:
        """Whether actors run the policy on the learner's GPU. If the learner is kept off it, so are they."""
        return self.actors.device == "cuda" and self.learner.device != "cpu"

    @property
    def request_samples(self) -> int:
        """The number of samples that the learner asks one shard for at a time.

        It is a whole number of batches, so that the learner can go on while any other shard is missing.
        """
        return -(-self.learner.batches_per_request // self.replay.shards) * self.learner.batch_size
