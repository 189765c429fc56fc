sources += files('layout.c', 'movement.c', 'plan.c', 'routing.c', 'shares.c', 'survey.c')
