sources += files(
  'forecast.c',
  'movement.c',
  'plan.c',
  'shares.c',
  'survey.c',
  'zone_changes.c',
)
