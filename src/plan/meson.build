sources += files(
  'forecast.c',
  'movement.c',
  'plan.c',
  'shares.c',
  'survey.c',
)
