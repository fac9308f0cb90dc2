-- The id of the charge of an operation that charged nothing.
local NO_CHARGE = -1
-- The excess, and the wait, of a claim that can never fit.
local NEVER = -1
-- A counter that is dated further ahead than this was written before the clock stepped back.
local CLOCK_TOLERANCE_MS = 1000
-- Redis's error for a key of another type. An algorithm gives it for a foreign record too.
local WRONG_TYPE = 'WRONGTYPE'
