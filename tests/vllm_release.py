"""Asks the installed vLLM what it makes of the `vllm serve` arguments that are given here. It needs no GPU."""

import json
import os
import sys

os.environ["VLLM_TARGET_DEVICE"] = "cpu"

if __name__ == "__main__":
    import vllm
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.launchers.app import build_app
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser, serve = FlexibleArgumentParser(), ServeSubcommand()
    serve.subparser_init(parser.add_subparsers(dest="subparser"))
    serve.validate(options := parser.parse_args(["serve", *sys.argv[1:]]))
    answer = {"version": vllm.__version__, "options": vars(options), "variables": list(vllm.envs.environment_variables)}
    print(json.dumps(answer | {"api": build_app(options, ("generate",)).openapi()}, default=str))
