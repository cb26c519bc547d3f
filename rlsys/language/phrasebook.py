"""A model-written grammar of the ways to describe events.

In a template, `{name}` stands for one of the choices of that name in `WORDS`, `(a|b)` for one of
its own, and `[a]` for a or nothing. A rule serves every environment that reports all its events.
"""

# A template is easiest to read on one line.
# ruff: noqa: E501

WORDS = {
    "go": "go|move|walk|run|head|turn|step|proceed|continue|travel|keep going|keep walking|come|"
    "go back|walk back|moving|walking|going|running|goes|moves|walks|get|go straight|dash|advance|"
    "make your way|carry on|shift|walk forward",
    "way": "||||to the|to the|towards|towards the|toward the|to|all the way|all the way to the|"
    "to your|over to the|a little|a bit to the|slightly|far|on the|in",
    "left": "left|left|left|left|left side|leftwards|west|left direction|left corner|left end|leftside",
    "right": "right|right|right|right|right side|rightwards|east|right direction|right corner|"
    "right end|rightside|rite",
    "up": "up|up|up|upwards|upward|to the top|all the way up|back up|upstairs|up to the top|top",
    "down": "down|down|down|downwards|downward|to the bottom|all the way down|back down|"
    "downstairs|down to the floor|down to the ground|below|to the floor|bottom",
    "climb": "climb|climb|climb|go|go|move|get|climbing|climbs|step|come|walk|head|crawl|going",
    "jump": "jump|jump|jump|jump|hop|leap|jumping|jumps|do a jump|make a jump|spring|vault",
    "often": "||||||once|twice|two times|again|three times|one time|a few times",
    "the": "the|the|the|the|||a|that|the first|the next|the nearest|the green|the yellow|the blue",
    "ladder": "ladder|ladder|ladder|ladder|ladders|stairs|steps|staircase|stair|rungs",
    "rope": "rope|rope|rope|rope|pole|stick|string|vine|cord|line|chain|pipe|rod|bar|thread|wire",
    "item": "key|key|key|coin|gem|jewel|orb|treasure|item|object|diamond|gold|prize|reward|bonus|"
    "points|ring|torch|sword|ball|amulet|orange thing|token|coins|ruby|loot|gold piece|crystal",
    "enemy": "skull|skull|skulls|spider|spider|snake|snakes|bug|enemy|enemies|monster|creature|"
    "insect|crab|scorpion|worm|cobra|ghost|heads|skeleton|obstacle|animal|bad guy|rolling skull|"
    "two snakes|bouncing skulls|jumping heads|bouncing balls|moving skull|trap|traps|beetle|critter|alien|serpent|danger",
    "take": "get|get|take|grab|collect|pick up|pick|fetch|catch|obtain|gather|touch|reach|snatch|"
    "retrieve|getting|collecting|grabbing|takes|eat|acquire|hit",
    "gap": "gap|hole|pit|ledge|platform|edge|opening|space|next platform|middle platform|block",
    "barrier": "lasers|laser gates|beams|gates|lines|blue lines|barriers|force fields|bars|lights|"
    "flashing walls|bridge|floor|disappearing floor|conveyor belt|platform|room|lava|fire|path",
    "end": "wall|end|edge|door|corner|other side|ledge|middle|center|end of the room|exit|platform",
    "onto": "to|to|onto|on|on to|towards|for|at|down to|over to|across to|up to",
    "over": "over|over|over|across|past|above|",
    "past": "go under|walk under|pass|avoid|dodge|get past|run past|go below|sneak past|cross|"
    "escape|go between|pass under|avoiding|evade|watch out for|run beneath|get around|skip",
    "stirs": "goes|moves|walks|runs|bounces|jumps|rolls|turns|is|are|go|move|bounce|comes",
    "aside": "left|right|up|down|away|back|past|to the left|to the right|in the air|out of the way",
    "at": "on the left|on the right|in the middle|at the center|on the left side|on the right side",
    "on": "||||on|using|from|by|in|through|along|with|via|off",
}

_LADDER, _ROPE, _ITEM = "toward the ladder", "toward the rope", "toward the item"


def _sideways(side: str) -> list[tuple[tuple[str, ...], str]]:
    move, word = f"move {side}", f"{{{side}}}"
    walk = f"{{go}} {{way}} {word}"
    return [
        ((move,), walk),
        ((move,), f"({walk}|{word}|to the {word}|{word} {{go}}|take a {side}|{side})"),
        ((move,), f"{walk} (through|across|past|between|over|along|avoiding) {{the}} {{barrier}}"),
        ((move,), f"{walk} (to|until|till you reach|up to|until you hit|of) the {{end}}"),
        ((move,), f"({walk} (from|off|away from) the ({{ladder}}|{{end}})|cross the {{barrier}} to the {word})"),
        ((move, _LADDER), f"{walk} (to|towards|until you reach|up to|till) {{the}} {{ladder}}"),
        ((move, _ROPE), f"{walk} (to|towards|until you reach) {{the}} {{rope}}"),
        ((move, _ITEM), f"{walk} (to|towards|until you are under|below) {{the}} {{item}}"),
        ((move, _ITEM, "take the item"), f"{walk} to {{take}} {{the}} {{item}}"),
        ((move, "pass an enemy"), f"{walk} (under|past|avoiding|below|while dodging) {{the}} {{enemy}}"),
        ((move, "pass an enemy"), f"{walk} (under|below) the {{enemy}} (as|while) (it|they) {{stirs}} up"),
        ((move, "jump"), f"({{jump}} {{way}} {word} {{often}}|{word} {{jump}}|{walk} while jumping)"),
        ((move, "jump"), f"{{jump}} [to the] {word} ({{over}}|{{onto}}) {{the}} {{gap}}"),
        ((move, "jump"), f"{{jump}} (off|from) the {{rope}} to the {word}"),
        ((move, "jump", "pass an enemy"), f"({{jump}} {word}|{walk} jumping) {{over}} {{the}} {{enemy}}"),
        ((move, "jump", "grab the rope"), f"{{jump}} [to the] {word} {{onto}} {{the}} {{rope}}"),
        ((move, "jump", "take the item"), f"{{jump}} {word} (to {{take}}|for) {{the}} {{item}}"),
    ]  # fmt: skip


def _upright(side: str, verb: str) -> list[tuple[tuple[str, ...], str]]:
    climb, word = f"climb {side}", f"{{{side}}}"
    phrase = f"({{climb}} {word}|{{climb}} {side}|{{climb}} {side}|{side}|{side} {{climb}}|{verb})"
    return [
        ((climb, _LADDER), f"{phrase} {{on}} {{the}} {{ladder}} [{{at}}]"),
        ((climb, _LADDER), f"{phrase} {{on}} {{the}} {{ladder}}"),
        ((climb, _LADDER), f"(take|use|climb|follow|) {{the}} {{ladder}} {word}"),
        ((climb, _LADDER), f"({phrase}|{{go}} {word}|{word})"),
        ((climb, _LADDER), f"({{go}} {word}|{phrase} to the (next room|next level|platform|end))"),
        ((climb, _ROPE), f"{phrase} ({{on}}|{{on}}|to) {{the}} {{rope}}"),
        ((climb, _ROPE), f"((take|use|climb) {{the}} {{rope}} {word}|{phrase} the {{rope}})"),
        ((f"move {side}",), f"({{go}} |{{go}} [a little] |){word}"),
        ((f"move {side}",), f"[{{go}}] ({side}|{'north' if side == 'up' else 'south'}) [to the {{end}}]"),
    ]  # fmt: skip


#: (The events that are described, a template.)
RULES: list[tuple[tuple[str, ...], str]] = [
    *_sideways("left"),
    *_sideways("right"),
    *_upright("up", "ascend|scale"),
    *_upright("down", "descend|slide down|lower yourself"),
    (("climb up", _ROPE), "(climb|climbing|shimmy up) [on] {the} {rope}"),
    (("climb up", "climb down", _LADDER), "(climb|use|take|climb on) {the} {ladder}"),
    ((_LADDER,), "({go} (to|towards|near|over to)|reach|approach|find|get on|to) {the} {ladder}"),
    ((_ROPE,), "({go} (to|towards|near|over to)|approach|find|to) {the} {rope}"),
    ((_ITEM,), "({go} (to|towards|near|under)|approach|stand (under|below)) {the} {item}"),
    (("jump",), "{jump} (|||up|up|straight up|in the air|high|forward|in place|off) {often}"),
    (("jump",), "{jump} ({over}|{onto}|up) {the} ({gap}|{gap}|{barrier}|{end}) {often}"),
    (("jump",), "({jump}|keep jumping [up] [the (platforms|ledges|blocks)]|{jump} off the {rope})"),
    (("jump", _LADDER), "{jump} {onto} {the} {ladder}"),
    (("jump", "pass an enemy"), "{jump} {over} {the} {enemy} {often}"),
    (("jump", "pass an enemy"), "({jump} (over|to avoid) [both] {enemy}|{past} the {enemy} by jumping)"),
    (("jump", "grab the rope", _ROPE), "{jump} ({onto}|{onto}|to (grab|catch|reach)) {the} {rope}"),
    (("grab the rope", _ROPE), "(grab|catch|hold|hang on|get on|cling to|take|reach) {the} {rope} [from the (left|right)]"),
    (("jump", "take the item", _ITEM), "{jump} [up] (to {take}|to {take}|for|to|at) {the} {item}"),
    (("jump", "take the item", _ITEM), "({take} {the} {item} by jumping|{jump} to {take} it)"),
    (("take the item", _ITEM), "[go|to|try to] {take} {the} {item} [{at}|above you]"),
    (("take the item", _ITEM), "({take} {the} {item}|{take} {the} {item}|(get|grab|collect) it|the {item})"),
    (("pass an enemy",), "({past}|{past}|{past}|under|past) {the} {enemy}"),
    (("fall",), "(fall|drop|falling|let go|jump down|drop down|fall down) [to the (ground|floor|bottom)|off the ({gap}|{rope})]"),
    (("wait",), "(wait|stay|stop|pause|stand still|hold on|stand|rest) [a moment|there|for a while|on the {ladder}|at the {end}]"),
    (("wait",), "(wait (for|until|till)|let) the ({enemy}|{barrier}) [to] [pass|disappear|go away|appear|move away]"),
    (("wait",), "(wait|stay|stop) (until|till) [the] {enemy} {stirs} {aside}"),
    (("wait",), "(the {enemy}|the {enemy}|{enemy}|it|they) {stirs} {aside}"),
    (("wait",), "(wait|stay|stop) for [the] {enemy} to (go|move|bounce|jump|walk) {aside}"),
    (("wait",), "the ({enemy}|{barrier}) (passes|is gone|disappears|appears|moves away|has passed|turn off)"),
]  # fmt: skip

#: Templates for an event that no rule describes. `<event>` is its name.
NAMED = (
    "<event>",
    "<event>",
    "(go|try to|be sure to|time to|make sure you) <event>",
    "<event> (there|over there|for me|at once|when you can|at the end)",
)

#: Other ways to say the verb that starts an event's name.
SYNONYMS = {
    "take": "{take}",
    "deliver": "(deliver|drop off|hand over|bring|drop|leave|hand in|give)",
    "open": "(open|unlock|go through|push open)",
    "move": "{go}",
}

#: Sentences that describe no event.
IDLE = (
    "(be careful|good luck|stay alive|survive|hurry up|take your time|do your best|have fun|okay)",
    "(finish|win|complete|beat|play|start|solve|end) the (game|level|task|stage|mission|puzzle)",
    "({go}|{go} to|reach|return to|{go} to the) (home|goal|target|destination|finish|somewhere|it)",
    "(go|pass|walk|run|get|cross|move) (through|between|across|past|over) {the} {barrier}",
    "({go} to|reach|land on) the {end}",
    "(make|cook|buy|sell|paint|read|write|wash|sing|drink|bake|fix|call|water|study|send) "
    "(a|the|some|my|your) (sandwich|song|car|book|letter|tea|house|cake|dentist|plants|report|cat)",
    "(the|my|this|a|our) (weather|music|dog|man|screen|price|morning|idea|fox|computer|city) "
    "(is|was|looks|seems|feels) (nice|blue|loud|late|quick|strange|fine|expensive|wrong)",
    "(hello|thanks|yes|no|maybe|banana|whatever|nothing|think|dance|smile|lorem ipsum|purple|"
    "fly|swim|sleep|shoot|love|time|something|etc|asdf|qwerty|xyz|foo|blah|zzz) "
    "[world|again|about it|to the moon|well|bar|blah|forever]",
)

#: What people put around any step.
OPENINGS = (
    "you|you should|you need to|the player|the man|he|now|first|please|just|carefully|quickly|"
    "slowly|i|to|the character should|it|the|immediately"
)
CLOSINGS = "slowly|quickly|carefully|now|again|a little|safely|first|there|step by step|fast|a bit"
