"""The Atari emulator, and the meaning of the game's memory."""

from collections.abc import Mapping

from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

FRAME_SKIP = 4
#: Lasers and vanishing floors repeat with this period, in frames.
CYCLE = 128
ACTION_NAMES = tuple(Action(number).name for number in range(18))

# Addresses in RAM.
FRAME = 0
MOTION = 2
ROOM = 3
SCORE = slice(19, 22)
SPRITE = 30
X = 42
Y = 43
OBJECT_X = 44
OBJECT_Y = 45
ROLLING_SKULL = 47
OBJECT_KIND = 49
ROLLING_RIGHT = 51
DYING = 55
JUMP_LATCH = 56
LEVEL = 57
LIVES = 58
CARRIED = 65
PRESENT = 66
OBJECT_COPIES = 84
#: What the game sets on entering a room: a rolling skull's height, and the ladder down.
LAYOUT = (46, 97, 98, 99)

# Bits of what is carried.
AMULET, KEYS, SWORDS, TORCH = 0x01, 0x1E, 0x60, 0x80
# The bit of what is present that is the room's enemy.
ENEMY = 0x02

FIRST_ROOM = 1
ROOMS = 24

# Loading the ROM takes as long as 400 steps, so emulators are handed on between environments.
_idle: list[ALEInterface] = []
# A reset keeps the count of frames, by which saved states would tell what was played before.
_unplayed: list[ALEState] = []


def acquire() -> ALEInterface:
    """Return an emulator in no particular state."""
    if _idle:
        return _idle.pop()
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setInt("random_seed", 1)
    ale.setInt("frame_skip", FRAME_SKIP)
    # With the emulator's own sticky actions, a restored state does not replay exactly.
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(roms.get_rom_path("montezuma_revenge")))
    _unplayed[:] = [ale.cloneState()]
    return ale


def release(emulators: list[ALEInterface]) -> None:
    """Empty the list, and keep its emulators for the next `acquire`."""
    _idle.extend(emulators)
    emulators.clear()


def set_up(ale: ALEInterface, ram: Mapping[int, int]) -> None:
    """Start a new game, write the bytes, and play the one step that makes them take effect."""
    ale.restoreState(_unplayed[0])
    ale.reset_game()
    for address, value in ram.items():
        ale.setRAM(address, value)
    ale.act(0)
