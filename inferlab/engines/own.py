"""An engine that the user declared in config.toml."""

import re
from dataclasses import replace

from inferlab.agent.jobs import Secret, Serve
from inferlab.core.errors import LabError
from inferlab.core.nouns import Weights
from inferlab.core.settings import Settings
from inferlab.engines import flags
from inferlab.engines.engine import Engine, Launch, Launcher, Site
from inferlab.store.config import OwnEngine

_BLANK = re.compile(r"\{(model|weights|port|slots|context)\}")


def own_engine(name: str, declared: OwnEngine, like: Engine) -> Engine:
    blanks = set(_BLANK.findall(" ".join([*declared.command, *declared.env.values()])))

    def launch(weights: Weights, settings: Settings, site: Site) -> Launch:
        for setting in ("slots", "context"):
            if settings.changed(setting) and setting not in blanks:
                raise flags.cannot_honour(name, setting, f"its command has no {{{setting}}}")
        if weights.name.startswith("-"):
            raise LabError(f"{name} would take that model's name for a flag.", "Rename it.")
        flags.check_address(flags.given(settings.args, flags.HOST) or site.listen, 1, site)
        port = declared.port or site.port
        values = {
            "model": weights.name,
            "weights": weights.path,
            "port": port,
            "slots": settings.slots,
            "context": settings.context,
        }

        def filled(text: str) -> str:
            return _BLANK.sub(lambda blank: str(values[blank[1]]), text)

        argv = [site.program, *map(filled, declared.command[1:]), *settings.args]
        env = {variable: filled(value) for variable, value in declared.env.items()}
        env |= flags.visible_gpus(settings) | settings.env
        key = {}
        if declared.api_key_variable and settings.api_key_env:
            key[declared.api_key_variable] = Secret(settings.api_key_env)
        serve = Serve("start engine", argv, port, declared.ready_path, env, key)
        return Launch(serve, filled(declared.served_model))

    keyed = ["api_key_env"] if declared.api_key_variable else []
    usual_formats = like.launcher.formats if like.launcher else ("safetensors", "gguf", "litertlm")
    launcher = Launcher(
        program=declared.command[0],
        version="",
        formats=usual_formats if "weights" in blanks else (),
        honours=frozenset({"slots", "context", "gpus", "args", "env", *keyed}),
        launch=launch,
    )
    return replace(like, name=name, launcher=launcher)
