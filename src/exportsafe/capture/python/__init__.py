def invoke(f, *a, **k):
    return f(*a, **k)
