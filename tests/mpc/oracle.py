"""The secure sum in plain big integers, from polynomials' coefficients. It uses nothing of the package."""


def polynomial_through(points, p):
    """Coefficients, lowest first, by Newton's divided differences."""
    xs, table = list(points), list(points.values())
    for gap in range(1, len(xs)):
        for i in range(len(xs) - 1, gap - 1, -1):
            table[i] = (table[i] - table[i - 1]) * pow(xs[i] - xs[i - gap], -1, p) % p
    coefficients = []
    for x, difference in zip(xs[::-1], table[::-1], strict=True):
        coefficients = [
            (a - x * b) % p for a, b in zip([difference, *coefficients], [*coefficients, 0], strict=True)
        ]
    return coefficients


def evaluate(coefficients, x, p):
    total = 0
    for coefficient in reversed(coefficients):
        total = (total * x + coefficient) % p
    return total


def deviation_coefficient(x, xs, p):
    coefficient = 1
    for other in xs:
        if other != x:
            coefficient = coefficient * -other * pow(x - other, -1, p) % p
    return coefficient


def deviation_secrets(polynomials, xs, p):
    local_secrets = {x: sum(evaluate(polynomial, x, p) for polynomial in polynomials) for x in xs}
    return [deviation_coefficient(x, xs, p) * secret % p for x, secret in local_secrets.items()]
