/** What the server is asked and what it answers. `_question.py` has the limits. */

/** @typedef {[number, number]} Interval */
/** @typedef {Record<string, number>} ByAxis */
/** @typedef {unknown[][]} Pin A place in space, which only the server reads. */
/** @typedef {{ask: string} & Record<string, unknown>} Question */
/** @typedef {{left: number, top: number, width: number, height: number}} Box */

/**
 * @typedef {object} Pulse
 * @property {string} title
 * @property {string} listing Changes with `names`.
 * @property {string[] | null} names Null if the page has them already.
 * @property {string[]} revisions
 * @property {string[]} notes
 */

/**
 * @typedef {object} Leaf
 * @property {string} name
 * @property {string[]} path
 * @property {"number" | "line" | "plane" | "volume" | "particles" | "mesh" | "text"} panel
 * @property {string} type
 * @property {number[]} shape
 * @property {string} units
 * @property {boolean} static
 * @property {string[]} parts What can colour it, the default first.
 * @property {string[]} dims
 * @property {boolean} guessed Whether nothing has named its axes.
 * @property {boolean} vector
 * @property {string} arrows The vector whose arrows lie over it at first.
 * @property {string[]} space The axes of a grid.
 * @property {number} rows How many particles it has, or could colour.
 * @property {number} views
 * @property {number} merit How good a first picture it makes.
 */

/**
 * @typedef {object} Contents
 * @property {string} revision
 * @property {Float64Array} frames See frames.js.
 * @property {number | null} start The frame to open on, unless it is the last.
 * @property {number[]} checkpoints
 * @property {boolean} writing
 * @property {Leaf[]} leaves
 * @property {[string, string][]} properties
 * @property {string[]} notes
 */

/** @typedef {{ticks: {value: number, label: string}[], offset: string}} Ticks */

/**
 * @typedef {object} Axis
 * @property {string} name
 * @property {string} label
 * @property {Interval} ends
 * @property {boolean} downward
 * @property {boolean} log
 * @property {Ticks | null} dates
 */

/**
 * @typedef {object} Line
 * @property {string} label
 * @property {Float64Array} x
 * @property {Float64Array} y
 * @property {Uint8Array | null} missing 1 where there is no value, which is no fault.
 * @property {number} run
 * @property {number} entry
 */

/**
 * @typedef {object} Image
 * @property {[number, number, number, number]} box Where its columns, then its rows, start and end.
 * @property {number} width
 * @property {Uint8Array} levels
 * @property {Uint8Array | null} missing 1 for a missing cell.
 * @property {Uint8Array | null} shade
 * @property {string[]} labels
 */

/**
 * @typedef {object} Marks
 * @property {"dot" | "speck" | "segment" | "arrow"} shape
 * @property {Float64Array} places
 * @property {Uint8Array | null} levels
 */

/**
 * @typedef {object} Tile
 * @property {Axis} x
 * @property {Axis} y
 * @property {boolean} even Whether lengths are alike along both axes.
 * @property {number} share Of the room that it could fill.
 * @property {string} note
 * @property {Line[]} lines
 * @property {Marks[]} marks
 * @property {Image} [image]
 */

/**
 * @typedef {object} Scale
 * @property {number} low
 * @property {number} high
 * @property {number | null} linear If logarithmic: 0, or how far around zero it is linear.
 * @property {number | null} below The least value shown, if the scale clips it.
 * @property {number | null} above
 * @property {boolean} faults Whether a value is not finite.
 * @property {Uint8Array} palette
 * @property {{label: string, level: number}[] | null} classes Of labels. None if they are too many.
 */

/**
 * One run's tiles, or those of its difference from the first.
 * @typedef {object} Column
 * @property {number} run
 * @property {boolean} difference
 * @property {Tile[]} tiles
 * @property {string} error
 * @property {ByAxis | null} [pin] Where the pinned place lies in this frame.
 */

/** @typedef {{name: string, count: number, index: number, place: number, text: string}} Slider */

/**
 * @typedef {object} Picture
 * @property {Column[]} columns
 * @property {Scale[]} scales Of the values, and of their differences.
 * @property {boolean} plain Whether the runs' own values have no colours.
 * @property {Slider[]} sliders
 * @property {number} [done] The share of the frames that have been read.
 */

/**
 * @typedef {object} Reading
 * @property {ByAxis | null} at Null if nothing is there.
 * @property {string} index
 * @property {string} place
 * @property {Pin} pin
 * @property {string} lead The run that `frame` counts in.
 * @property {number | null} frame If the point chose it.
 * @property {{run: number, difference: boolean, values: [string, string][], when: string}[]} rows
 * @property {string} note
 */

/**
 * The arrays have an entry for each stretch of the timeline. `place` is as in `Moment`.
 * @typedef {object} Overview
 * @property {number} done
 * @property {Float64Array} low
 * @property {Float64Array} high
 * @property {Interval | null} ends Of the healthy frames.
 * @property {Uint8Array} faulty
 * @property {Uint8Array} damaged
 * @property {{run: string, frame: number, leaf: string, place: number} | null} first
 * @property {{run: string, frame: number, text: string, place: number}[]} damage
 * @property {number} unchecked How many leaves are too costly to search for NaN.
 */

/**
 * @typedef {object} Moment
 * @property {string} time
 * @property {number | null} place Along the axis that the runs share: a time, or else a frame.
 * @property {string} untimed Why the runs cannot be matched by time, if they cannot.
 * @property {number} [damage] How many damaged frames are known.
 * @property {(number | null)[] | null} [range]
 */

/**
 * @typedef {object} Row
 * @property {string} name
 * @property {[string, string][]} properties
 * @property {number} [frames]
 * @property {string} [time] Of its last frame.
 * @property {boolean} [writing]
 * @property {string} [error]
 */

export {};
