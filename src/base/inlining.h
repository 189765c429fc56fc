/* A plain request passes through some fifty small functions, and the calls alone would take a sixth
 * of its instructions. */
#pragma once

/* For a definition on that path. With link-time optimisation it works across files. */
#define ALWAYS_INLINE __attribute__((always_inline)) inline
