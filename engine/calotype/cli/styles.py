"""List the styles that --style can name, and add to or delete from your own."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from calotype.cli.terminal import show, show_json, tell
from calotype.errors import InputError
from calotype.library import styles
from calotype.request import Style


def add_arguments(parser: ArgumentParser) -> None:
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--import", dest="file", metavar="FILE", help="add those of a styles.csv")
    change.add_argument(
        "--save", nargs=2, metavar=("NAME", "TEMPLATE"), help='such as Ink "ink on paper, {prompt}"'
    )
    change.add_argument("--delete", metavar="NAME", help="one of your own")
    parser.add_argument("--negative", metavar="TEMPLATE", help="for --save")
    parser.add_argument("--json", action="store_true", help="print them as JSON")


def run(args: Namespace) -> int:
    if args.negative is not None and not args.save:
        raise InputError("--negative needs --save.")
    if args.file is not None:
        done, listed = "Added", styles.import_styles(args.file)
    elif args.save:
        name, template = args.save
        done, listed = "Saved", styles.StyleList([Style(name, template, args.negative or "")])
        styles.save_styles(listed.styles)
    elif args.delete is not None:
        done, listed = "Deleted", styles.StyleList(styles.save_styles([], without=[args.delete]))
        if not listed.styles:
            raise InputError(f"You have saved no style {args.delete!r:.80}.")
    else:
        done, listed = "", styles.all_styles()
    for problem in listed.problems:
        tell(problem)
    if args.json:
        show_json({"styles": list(map(asdict, listed.styles)), "notices": listed.problems})
        return 0
    if done:
        tell(f"{done}:" if listed.styles else "You have all of these styles already.")
    for style in listed.styles:
        show(f"{style.name}: {style.prompt}")
        if style.negative:
            show(f"  negative: {style.negative}")
    return 0
