"""The rate limiter, which holds the learner and the actors to the replay ratio, in samples per step."""


class RateLimiter:
    """Decides when the learner may sample and when actors must pause, by keeping a balance of credit.

    Each step inserted after the warm-up earns `samples_per_step` of credit, and each sample spends one. Actors are
    paused only while a whole request could be served, so one side can always make progress.
    """

    def __init__(self, samples_per_step: float, warmup_steps: int, request_samples: int, slack: float | None) -> None:
        """Actors pause once the credit exceeds one request by `slack` samples. With None they never pause."""
        self._samples_per_step = samples_per_step
        self._warmup_left = warmup_steps
        self._request_samples = request_samples
        self._slack = slack
        self._credit = 0.0

    @property
    def warm(self) -> bool:
        return self._warmup_left == 0

    @property
    def may_sample(self) -> bool:
        return self._credit >= self._request_samples

    @property
    def pauses_actors(self) -> bool:
        return self._slack is not None and self._credit >= self._request_samples + self._slack

    def inserted(self, steps: int, items_per_step: float = 1) -> None:
        """Add the credit for newly inserted steps.

        When samples are sequences, `items_per_step` is the number of sequences per step, so that a whole sequence earns
        as much as one transition would.
        """
        self._credit += max(0, steps - self._warmup_left) * items_per_step * self._samples_per_step
        self.restored(steps)

    def restored(self, steps: int) -> None:
        """Count steps from a checkpoint towards the warm-up. They earn no credit, as they were learnt from already."""
        self._warmup_left = max(0, self._warmup_left - steps)

    def sampled(self) -> None:
        self._credit -= self._request_samples
