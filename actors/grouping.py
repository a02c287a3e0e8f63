"""Deciding which of a game's agents share a policy, and refusing those that cannot."""

from collections.abc import Mapping

from brickyard.core.agents import Agents
from brickyard.core.errors import BadInput, unknown
from brickyard.core.spaces import Spaces

MOST_POLICIES = 32  # each one's torso runs on every row
Policies = str | Mapping[str, str]  # a value of `agents.policies`


def group_agents(own: dict[str, Spaces], policies: Policies, state_size: int, take_turns: bool) -> Agents:
    """Return the `Agents` that have these spaces, by their names, and that play by these policies."""
    if nesting := next((agent for agent, spaces in own.items() if spaces.action_parts), None):
        raise BadInput(f"{nesting} has a Dict or Tuple action, which only a single agent can have")
    named = _policy_names(own, policies)
    leaders: dict[str, str] = {}  # the first agent of each policy
    for agent, policy in named.items():
        if own[leader := leaders.setdefault(policy, agent)] != own[agent]:
            raise BadInput(
                f"{leader} and {agent} cannot share a policy, as their spaces differ ({own[leader]}; {own[agent]}): "
                'leave agents.policies at "auto"'
            )
    if len(leaders) > MOST_POLICIES:
        raise BadInput(f"the agents would have {len(leaders)} policies, and may have {MOST_POLICIES} (agents.policies)")
    (first, kind), *others = ((agent, _kind_of_action(own[agent])) for agent in leaders.values())
    if other := next((agent for agent, theirs in others if theirs != kind), None):
        raise BadInput(
            f"{first} has {own[first].actions_in_words} and {other} has {own[other].actions_in_words}: the agents' "
            "actions must all be Discrete, all be continuous, or all be the same several choices"
        )
    indices = tuple(list(leaders).index(named[agent]) for agent in own)
    spaces = tuple(own[agent] for agent in leaders.values())
    return Agents(tuple(own), indices, tuple(leaders), spaces, state_size, take_turns)


def _policy_names(own: dict[str, Spaces], policies: Policies) -> dict[str, str]:
    """Return each agent's policy. One that the user has not named is called after its first agent."""
    if isinstance(policies, Mapping):
        if stranger := next((agent for agent in policies if agent not in own), None):
            raise unknown("agent in agents.policies:", stranger, own)
        if missing := next((agent for agent in own if agent not in policies), None):
            raise BadInput(f"agents.policies names no policy for {missing}")
        return {agent: policies[agent] for agent in own}
    firsts: dict[object, str] = {}
    keys = {agent: {"auto": own[agent], "shared": None, "separate": agent}[policies] for agent in own}
    return {agent: firsts.setdefault(key, agent) for agent, key in keys.items()}


def _kind_of_action(spaces: Spaces) -> object:
    return bool(spaces.bounds), spaces.choices and spaces.choices.counts
