"""The built-in house: what is where, and what can be done with it."""

from functools import cache

from rlsys.envs.household.simulator import House, Place, State

# Room, then furniture, then the things on or in it.
_LAYOUT = {
    "kitchen": {
        "fridge": "milk, juice, apple, cheese",
        "cupboard": "cup, plate",
        "counter": "bread, knife, sponge",
        "table": "",
        "sink": "faucet",
        "microwave": "",
        "toaster": "",
        "coffee maker": "",
        "dishwasher": "",
        "trash can": "",
    },
    "living room": {
        "sofa": "",
        "television": "",
        "bookshelf": "book, magazine",
        "lamp": "",
        "radio": "",
        "window": "",
        "cat": "",
    },
    "bedroom": {
        "bed": "pillow",
        "wardrobe": "shirt, jacket, shoes",
        "nightstand": "alarm clock, glasses",
    },
    "bathroom": {
        "basin": "soap, toothbrush, towel",
        "shower": "",
        "toilet": "",
        "mirror": "",
        "washing machine": "",
    },
    "office": {"desk": "computer, keyboard, phone, letter", "chair": "", "printer": ""},
}
_CONTAINERS = "fridge, cupboard, microwave, dishwasher, trash can, wardrobe, washing machine"
_DEVICES = (
    "faucet, microwave, toaster, coffee maker, dishwasher, television, lamp, radio, alarm clock, "
    "shower, washing machine, computer, printer, phone"
)
_FOOD, _DRINKS, _DISHES = "apple, cheese, bread", "milk, juice", "cup, plate, knife"
_READING, _CLOTHES = "book, magazine, letter", "shirt, jacket, shoes, glasses"
_PORTABLE = (
    f"{_FOOD}, {_DRINKS}, {_DISHES}, {_READING}, {_CLOTHES}, "
    "sponge, pillow, soap, toothbrush, towel, phone"
)
_USES = {
    ("open {}", "close {}"): f"{_CONTAINERS}, window",
    ("switch on {}", "switch off {}"): _DEVICES,
    ("grab {}", "drop {}", "put back {}"): _PORTABLE,
    ("eat {}", "cut {}"): _FOOD,
    ("drink {}",): f"{_DRINKS}, cup",
    ("read {}",): _READING,
    ("put on {}", "take off {}"): _CLOTHES,
    ("sit on {}",): "sofa, bed, toilet, chair",
    ("lie on {}",): "sofa, bed",
    ("turn to {}", "look at {}"): "television, computer, mirror, window, cat",
    ("watch {}",): "television, computer",
    ("type on {}",): "keyboard, phone",
    ("touch {}",): "cat",
    ("wash {}",): f"{_DISHES}, apple, hands, face, hair",
    ("scrub {}",): "teeth, toilet, sink, shower",
    ("wipe {}",): "table, counter, desk, mirror, window, hands, face",
    ("put {} on table",): f"{_FOOD}, {_DRINKS}, {_DISHES}, {_READING}",
    ("put {} on desk", "put {} on bookshelf", "put {} on nightstand"): f"{_READING}, cup, phone",
    ("put {} on bed", "put {} on sofa"): "pillow, shirt, jacket, book",
    ("put {} on plate", "put {} in microwave", "put {} in trash can"): _FOOD,
    ("put {} in fridge",): f"{_FOOD}, {_DRINKS}",
    ("put {} in dishwasher", "put {} in cupboard", "put {} in sink"): _DISHES,
    ("put {} in wardrobe", "put {} in washing machine"): "shirt, jacket, shoes, towel",
    ("put {} in trash can",): "magazine, letter",
    ("put {} in toaster",): "bread",
    ("put {} in coffee maker", "put {} in microwave"): "cup",
    ("pour {} into cup",): _DRINKS,
}
_BODY = "hands, face, hair, teeth"


def _names(listed: str) -> list[str]:
    return listed.split(", ") if listed else []


@cache
def home() -> House:
    """Return the house as every episode finds it: all closed, all off, and nobody per_agent."""
    places = {part: Place("worn") for part in _names(_BODY)}
    for room, furniture in _LAYOUT.items():
        for piece, things in furniture.items():
            places[piece] = Place("at", room)
            relation = "in" if piece in _names(_CONTAINERS) else "on"
            places |= dict.fromkeys(_names(things), Place(relation, piece))
    steps = {"sleep", "wake up", "stand up"}
    steps |= {f"walk to {name}" for name in (*_LAYOUT, *places) if name not in _names(_BODY)}
    steps |= {
        form.format(thing)
        for forms, things in _USES.items()
        for form in forms
        for thing in _names(things)
    }
    flags = {(thing, "open"): False for thing in (*_names(_CONTAINERS), "window")}
    flags |= {(thing, "on"): False for thing in _names(_DEVICES)}
    start = State("bedroom", places, flags, origins={}, near=frozenset(_names(_BODY)))
    return House(frozenset(steps), frozenset(_LAYOUT), start, ("sponge", "towel"))
