"""Lists what can be reached through one crate, from rustdoc's JSON for it and those that it uses.

Every item goes by its shortest public path, so moving one between crates or private modules changes
nothing. The `public-api` crate names items by where they are defined, and stops at a crate's edge.
"""

import json
import re
from collections import defaultdict, deque
from functools import cache

from rust_syntax import Syntax, enclosed, tagged

# Of Rust 1.95. Most versions add what is not read here, so another is tried before it is refused.
FORMAT = 57
STANDARD = {"std", "core", "alloc"}
AUTO_TRAITS = {"Send", "Sync"}
# Derives implement these, and no program can name them.
COMPILER_TRAITS = {"StructuralPartialEq", "TrivialClone"}


class Crate:
    def __init__(self, path):
        data = json.loads(path.read_text())
        self.root = data["root"]
        self.items = {int(number): it for number, it in data["index"].items()}
        self.paths = {int(number): it for number, it in data["paths"].items()}
        self.defined = {
            (it["kind"], *it["path"]): number
            for number, it in self.paths.items()
            if it["crate_id"] == 0
        }

    def inner(self, number):
        return tagged(self.items[number]["inner"])


class Listing:
    """An item is a pair of a crate and a number in it."""

    def __init__(self, folder, facade):
        self.facade = facade
        self.crate = cache(lambda name: Crate(folder / f"{name}.json"))
        self.names = {}
        # Lines, by the item that they are about.
        self.lines = defaultdict(list)
        self.met_unreachable = False
        # Types that a line mentions, and no program can name. Such a trait only seals another.
        self.unnameable = set()

    def locate(self, crate, number):
        """The item in the crate that defines it, or None if that is not one of ours."""
        summary = crate.paths.get(number)
        if summary is None or summary["crate_id"] == 0:
            return crate, number
        if not summary["path"][0].startswith(self.facade):
            return None
        home = self.crate(summary["path"][0])
        return home, home.defined.get((summary["kind"], *summary["path"]))

    def name_of(self, crate, number):
        item = self.locate(crate, number)
        if item in self.names:
            return self.names[item]
        first, *rest = crate.paths[number]["path"] if number in crate.paths else ("", "_")
        if item:
            self.met_unreachable = True
            if crate.paths.get(number, {}).get("kind") != "trait":
                self.unnameable.add("::".join([first, *rest]))
            return rest[-1]
        if first not in STANDARD:
            return f"{first}::{rest[-1]}"
        # Items move between the standard library's private modules, and from `std` to `core`.
        is_ambiguous = rest[-1] in ("Error", "Result", "Write") and rest[0] != "result"
        return f"{rest[0]}::{rest[-1]}" if is_ambiguous else rest[-1]

    def exports(self, crate, module):
        """Each name in a module with its item, or else with the path of another project's."""
        for number in crate.inner(module)[1]["items"]:
            kind, it = crate.inner(number)
            if kind != "use":
                yield crate.items[number]["name"], (crate, number)
            elif not (item := self.locate(crate, it["id"])):
                yield "*" if it["is_glob"] else it["name"], it["source"]
            elif it["is_glob"]:
                yield from self.exports(*item)
            elif item[1] in item[0].items:
                yield it["name"], item

    def name_everything(self):
        root = self.crate(self.facade)
        modules = deque([("", (root, root.root))])
        while modules:
            prefix, module = modules.popleft()
            for name, item in sorted(self.exports(*module), key=lambda pair: pair[0]):
                name = prefix + name
                if first := item if isinstance(item, str) else self.names.get(item):
                    self.lines[name].append(f"use {first} as {name}")
                    continue
                self.names[item] = name
                if item[0].inner(item[1])[0] == "module":
                    modules.append((f"{name}::", item))

    def all(self):
        self.name_everything()
        for (crate, number), name in self.names.items():
            self.lines[name] += Items(self, crate).describe(number, name)
        for crate in {crate for crate, _ in self.names}:
            Items(self, crate).add_implementations()
        by_module = sorted(self.lines, key=lambda name: name.rpartition("::")[::2])
        for name in by_module:
            head, *rest = self.lines[name]
            yield from ["", head, *sorted(set(join_traits(rest)))]
        if self.unnameable:
            names = ", ".join(sorted(self.unnameable))
            raise ValueError(f"public signatures use types that cannot be named: {names}")


class Items:
    """Describes the items of one crate."""

    def __init__(self, listing, crate):
        self.listing, self.crate = listing, crate
        self.rust = Syntax(lambda number: listing.name_of(crate, number))

    def describe(self, number, name):
        rust, (kind, it) = self.rust, self.crate.inner(number)
        can_grow = "non_exhaustive" in self.crate.items[number]["attrs"]
        match kind:
            case "module":
                yield f"mod {name}"
            case "macro":
                yield f"macro {name}!"
            case "function":
                yield rust.function(name, it)
            case "constant" | "assoc_const" | "static":
                yield f"{'static' if kind == 'static' else 'const'} {name}: {rust.type(it['type'])}"
            case "type_alias" | "assoc_type":
                value = f" = {rust.type(it['type'])}" if it["type"] else ""
                yield f"type {name}{rust.generics(it)}{rust.bounds(it.get('bounds'), ': ')}{value}"
            case "struct":
                head = f"struct {name}{rust.generics(it)}{rust.where(it)}"
                yield from self.with_fields(head, name, it["kind"], can_grow)
            case "variant":
                value = f" = {it['discriminant']['value']}" if it["discriminant"] else ""
                yield from self.with_fields(f"variant {name}{value}", name, it["kind"], can_grow)
            case "enum":
                # A `match` names them all, so to add one is to change this line.
                whole = ".." if can_grow else ", ".join(map(self.name, it["variants"]))
                yield f"enum {name}{rust.generics(it)}{rust.where(it)} {{ {whole} }}"
                yield from self.members(it["variants"], name)
            case "trait":
                # So it is to add an item that an implementation must have.
                needed = ", ".join(sorted(self.name(n) for n in it["items"] if self.is_needed(n)))
                head = f"trait {name}{rust.generics(it)}{rust.bounds(it['bounds'], ': ')}"
                yield f"{'unsafe ' * it['is_unsafe']}{head}{rust.where(it)} {{ {needed} }}"
                yield from [f"dyn {name}"] * it["is_dyn_compatible"]
                yield from self.members(it["items"], name)
            case _:
                raise KeyError(kind)

    def name(self, number):
        return self.crate.items[number]["name"]

    def members(self, numbers, owner):
        for number in numbers:
            yield from self.describe(number, f"{owner}::{self.name(number)}")

    def is_needed(self, number):
        kind, it = self.crate.inner(number)
        return not it[{"function": "has_body", "assoc_type": "type", "assoc_const": "value"}[kind]]

    def with_fields(self, head, name, shape, can_grow):
        kind, it = tagged(shape)
        fields = it if kind == "tuple" else it["fields"] if it else []
        is_partial = (
            can_grow or None in fields or kind != "tuple" and it and it["has_stripped_fields"]
        )
        fields = [number for number in fields if number is not None]
        types = {self.name(n): self.rust.type(self.crate.inner(n)[1]) for n in fields}
        if is_partial:
            yield f"{head} {{ .. }}"
            yield from (f"field {name}::{field}: {type}" for field, type in types.items())
        elif kind == "tuple":
            yield f"{head}({', '.join(types.values())})"
        else:
            yield head + enclosed(" { ", map(": ".join, sorted(types.items())), " }")

    def add_implementations(self):
        for item in self.crate.items.values():
            kind, it = tagged(item["inner"])
            if kind != "impl" or item["crate_id"] or it["blanket_impl"] or it["is_negative"]:
                continue
            self.listing.met_unreachable, unnameable = False, set(self.listing.unnameable)
            subject, trait = self.rust.type(it["for"]), it["trait"] and self.rust.path(it["trait"])
            # An implementation for a private type promises nothing.
            self.listing.unnameable = unnameable
            is_ignored = trait in COMPILER_TRAITS or it["is_synthetic"] and trait not in AUTO_TRAITS
            if not self.listing.met_unreachable and not is_ignored:
                # One for another project's type goes with the first of our items that it names.
                named = re.findall(r"[\w:]+", f"{subject} {trait}")
                owner = next(name for name in named if name in self.listing.lines)
                self.listing.lines[owner] += self.implementation(it, subject, trait)

    def implementation(self, it, subject, trait):
        generics, where = self.rust.generics(it), self.rust.where(it)
        # Whether lifetimes are named or not, with no bounds they say nothing.
        if re.fullmatch(r"(<('\w+(, )?)+>)?", generics) and not where and "'" not in (trait or ""):
            generics = ""
            subject = re.sub(r"<('(?!static)\w+(, )?)+>$", "", subject)
        if not trait:
            condition = f" in impl{generics}{where}" if generics else ""
            return [line + condition for line in self.members(it["items"], subject)]
        types = [n for n in it["items"] if self.crate.inner(n)[0] == "assoc_type"]
        head = f"impl{generics} {trait} for {subject}{where}"
        return [head, *self.members(types, f"<{subject} as {trait}>")]


def join_traits(lines):
    """Puts the plain traits of a type on one line."""
    traits = defaultdict(list)
    for line in lines:
        if plain := re.fullmatch(r"(impl(?:<.*>)? )([\w:]+)( for .*)", line):
            traits[plain[1], plain[3]].append(plain[2])
        else:
            yield line
    for (before, after), names in traits.items():
        yield before + " + ".join(sorted(names)) + after


def lines(folder, facade):
    listing = Listing(folder, facade)
    try:
        return list(listing.all())
    except (KeyError, TypeError) as error:
        found = json.loads((folder / f"{facade}.json").read_text())["format_version"]
        error.add_note(f"rustdoc's JSON has format {found}, and this tool was written for {FORMAT}")
        raise
