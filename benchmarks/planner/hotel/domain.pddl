;;; Front desk and housekeeping in a guest house. Model-written.
(define (domain guest-house)
    (:requirements :strips :typing :negative-preconditions :equality)

    (:types
        guest place thing - object
        room - place
        luggage amenity - thing
    )

    (:predicates
        (waiting ?g - guest)
        (staying-in ?g - guest ?r - room)
        (checked-in ?g - guest)
        (checked-out ?g - guest)
        (bill-paid ?g - guest)
        (wake-up-call ?g - guest)
        (taxi-booked ?g - guest)
        (vacant ?r - room)
        (clean ?r - room)
        (minibar-stocked ?r - room)
        (heating-on ?r - room)
        (out-of-order ?r - room)
        (located ?t - thing ?p - place)
        (owns ?g - guest ?l - luggage)
    )

    (:action check-in
        :parameters (?g - guest ?r - room)
        :precondition (and (waiting ?g) (vacant ?r) (clean ?r) (not (out-of-order ?r)))
        :effect (and (staying-in ?g ?r) (checked-in ?g) (not (waiting ?g)) (not (vacant ?r)))
    )

    (:action check-out
        :parameters (?g - guest ?r - room)
        :precondition (and (staying-in ?g ?r) (bill-paid ?g))
        :effect (and (checked-out ?g) (vacant ?r)
                     (not (staying-in ?g ?r)) (not (checked-in ?g)) (not (clean ?r)))
    )

    (:action transfer
        :parameters (?g - guest ?old - room ?new - room)
        :precondition (and (staying-in ?g ?old) (vacant ?new) (clean ?new) (not (out-of-order ?new)))
        :effect (and (staying-in ?g ?new) (vacant ?old)
                     (not (staying-in ?g ?old)) (not (vacant ?new)) (not (clean ?old)))
    )

    (:action take-payment
        :parameters (?g - guest)
        :precondition (and (checked-in ?g) (not (bill-paid ?g)))
        :effect (bill-paid ?g)
    )

    (:action make-up
        :parameters (?r - room)
        :precondition (not (clean ?r))
        :effect (clean ?r)
    )

    (:action restock-minibar
        :parameters (?r - room)
        :precondition (not (minibar-stocked ?r))
        :effect (minibar-stocked ?r)
    )

    (:action turn-on-heating
        :parameters (?r - room)
        :precondition (and (not (heating-on ?r)) (not (out-of-order ?r)))
        :effect (heating-on ?r)
    )

    (:action turn-off-heating
        :parameters (?r - room)
        :precondition (heating-on ?r)
        :effect (not (heating-on ?r))
    )

    (:action carry
        :parameters (?t - thing ?from - place ?to - place)
        :precondition (and (located ?t ?from) (not (= ?from ?to)))
        :effect (and (located ?t ?to) (not (located ?t ?from)))
    )

    (:action set-wake-up-call
        :parameters (?g - guest)
        :precondition (and (checked-in ?g) (not (wake-up-call ?g)))
        :effect (wake-up-call ?g)
    )

    (:action cancel-wake-up-call
        :parameters (?g - guest)
        :precondition (wake-up-call ?g)
        :effect (not (wake-up-call ?g))
    )

    (:action book-taxi
        :parameters (?g - guest)
        :precondition (not (taxi-booked ?g))
        :effect (taxi-booked ?g)
    )
)
