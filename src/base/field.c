#include "base/field.h"

#include <sys/param.h>

#define NUMBER_MAX (INT64_C(1) << 60)

int64_t field_number(const json_t *object, const char *name)
{
    int64_t number = json_integer_value(json_object_get(object, name));
    return MIN(MAX(number, -NUMBER_MAX), NUMBER_MAX);
}

uint64_t field_bits(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

double field_real(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

bool field_flag(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

const char *field_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

void field_set(json_t *object, const char *name, json_t *value)
{
    if (value)
        json_object_set_new(object, name, value);
    else
        json_object_del(object, name);
}

void field_set_number(json_t *object, const char *name, int64_t number)
{
    field_set(object, name, number != 0 ? json_integer(number) : NULL);
}

void field_set_flag(json_t *object, const char *name, bool flag)
{
    field_set(object, name, flag ? json_true() : NULL);
}

void field_set_text(json_t *object, const char *name, const char *text)
{
    json_t *value = text ? json_string(text) : NULL;
    field_set(object, name, text && !value ? json_string("(not UTF-8)") : value);
}

json_t *field_object(json_t *object, const char *name)
{
    if (!json_is_object(json_object_get(object, name)))
        json_object_set_new(object, name, json_object());
    return json_object_get(object, name);
}

json_t *field_array(json_t *object, const char *name)
{
    if (!json_is_array(json_object_get(object, name)))
        json_object_set_new(object, name, json_array());
    return json_object_get(object, name);
}
