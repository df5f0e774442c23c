"""What a search over many tools costs: `search.py [ROUNDS [TOOLS ...]]`. Figures are milliseconds of CPU, as medians.

The tools are made up, and about as large as real ones. Their words are as unevenly common as those of a language.
"""

import json
import sys
from itertools import accumulate, product
from random import Random
from statistics import median
from time import process_time

from sansmcp import types
from sansmcp.providers import AnthropicTools

WORDS = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou", "bdgklmnprt", "aeiou")]
FREQUENCIES = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
QUERIES = 20


def phrase(random, length, between=" "):
    return between.join(random.choices(WORDS, cum_weights=FREQUENCIES, k=length))


def made_up(random, number):
    arguments = {phrase(random, 2, "_"): {"type": "string", "description": phrase(random, 15)} for _ in range(5)}
    return types.Tool(
        name=f"server{number // 20}__{phrase(random, 3, '_')}_{number}",
        description=phrase(random, 30),
        input_schema={"type": "object", "properties": arguments},
    )


def measure(tools, queries):
    began = process_time()
    toolbox = AnthropicTools(tools)
    made = process_time()
    assert toolbox.search(tools[-1].description)[0].name == tools[-1].name
    indexed = process_time()
    for query in queries:
        toolbox.search(query)
    return made - began, indexed - made, (process_time() - indexed) / len(queries)


def main(rounds="7", *counts):
    print("| Tools | Whole list, kB | Definitions, kB | Making the toolbox | First search | Each later search |")
    for count in map(int, counts or ("200", "2000")):
        random = Random(0)
        tools = [made_up(random, number) for number in range(count)]
        queries = [phrase(random, 4) for _ in range(QUERIES)]
        costs = zip(*(measure(tools, queries) for _ in range(int(rounds))), strict=True)
        sizes = [tool.to_wire() for tool in tools], AnthropicTools(tools).definitions
        figures = [len(json.dumps(each)) / 1000 for each in sizes] + [median(each) * 1000 for each in costs]
        print(f"| {count:,} | " + " | ".join(f"{figure:,.1f}" for figure in figures) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
