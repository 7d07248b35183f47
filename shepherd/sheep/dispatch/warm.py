"""Which versions `min_warm` and `reserved` ask for."""

from collections.abc import Mapping
from contextlib import suppress

from shepherd.catalog import Catalog
from shepherd.config.settings import ModelRules
from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import DEFAULT_ALIAS, Target
from shepherd.ledger import Alias


async def warm_targets(
    rules: ModelRules, catalog: Catalog, aliases: Mapping[tuple[str, str], Alias], last: Mapping[Target, int]
) -> Mapping[Target, int]:
    """Under a model's name it means the version that a bare name gets. In an outage, `last` stands."""
    names = {name for name, rule in rules.written.items() if rule.get("min_warm") or rule.get("reserved")}
    found = {}
    try:
        if "*" in names:
            names = (names - {"*"}) | set(await catalog.models())
        for name in sorted(names):
            model, _, version = name.partition(":")
            alias = aliases.get((model, DEFAULT_ALIAS))
            with suppress(NotFound):
                if version:
                    target = Target(model, version)
                else:
                    target = alias.stable if alias else await catalog.first_choice(model)
                settings = rules.settings_for(model, target.version)
                if count := max(settings.min_warm, settings.reserved):
                    found[await catalog.follow(target)] = count
    except Unavailable:
        return last
    return found
