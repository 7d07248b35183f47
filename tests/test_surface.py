"""What other programs may import. Taking a name from these lists breaks their code."""

import importlib
import inspect

import pytest

PUBLIC = {
    "shepherd.runner": "BadInput Job Model Trial try_model",
    "shepherd.client": """
        Client Job Stream Reply Event Content Inputs SubmitOptions
        DeploymentInfo FileInfo JobInfo ModelInfo RollbackInfo SheepInfo
        ShepherdError DeploymentFailed JobCancelled JobFailed RequestFailed TransferFailed Unreachable
        StreamBroken WaitTimeout
        AsyncClient AsyncGroup AsyncJob AsyncReply AsyncStream
        CauseInfo Group GroupInfo GroupOptions GroupTimeout MapOptions ResultInfo UsageInfo
    """,
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_these_and_no_others(package):
    module, promised = importlib.import_module(package), sorted(PUBLIC[package].split())
    offered = [name for name, value in vars(module).items() if name[0] != "_" and not inspect.ismodule(value)]
    assert sorted(module.__all__) == sorted(offered) == promised
