/*
 * Each model numbers its rules, and -DWITHOUT=NAME leaves one out:
 *
 *     spin -DWITHOUT=HOLD -run -bfs -E agreement.pml; spin -DWITHOUT=HOLD -t agreement.pml
 *
 * With -DFROM_ENVIRONMENT, the verifier reads the rule's number from $WITHOUT instead, so that
 * the tests compile each model only once.
 */
#ifndef WITHOUT
#define WITHOUT 0
#endif

byte without = WITHOUT;

#define RULE(name) (without != name)

#ifdef FROM_ENVIRONMENT
#define CHOOSE_RULES c_code { now.without = atoi(getenv("WITHOUT")); }
#else
#define CHOOSE_RULES skip
#endif
