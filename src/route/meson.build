sources += files(
  'destination.c',
  'journal.c',
  'layout.c',
  'movement.c',
  'plan.c',
  'routing.c',
  'server.c',
  'shares.c',
  'survey.c',
  'tally.c',
  'view.c',
)
