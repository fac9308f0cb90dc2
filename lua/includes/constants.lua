-- The id of the charge of an operation that charged nothing.
local NO_CHARGE = -1
-- The excess, and the wait, of a claim that can never fit.
local NEVER = -1
-- A counter that is dated further ahead than this was written before the clock stepped back.
local CLOCK_TOLERANCE_MS = 1000
